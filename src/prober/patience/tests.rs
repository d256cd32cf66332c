//! Plays looks to a `Progress` with the default limits: 160 s for the rollout, then 120 s for a fault.

use super::*;

/// Plays one round each second, in which `look` says what a stage shows. Returns when it ends, and whether it passed.
fn play(strict: bool, look: impl Fn(Stage, u64) -> Cause) -> (u64, bool) {
    play_as(strict, false, None, look)
}

/// An inferred target is found to be dialled at `confirmed_at`.
fn play_as(
    strict: bool,
    is_inferred: bool,
    confirmed_at: Option<u64>,
    look: impl Fn(Stage, u64) -> Cause,
) -> (u64, bool) {
    let limits = Limits {
        fault: Duration::from_secs(120),
        rollout: Some(Duration::from_secs(160)),
        strict,
        is_inferred,
        ..Limits::default()
    };
    let mut progress = Progress::new(limits);
    for second in 0..1000 {
        let verdicts = progress
            .due()
            .into_iter()
            .map(|stage| (stage, look(stage, second).seen("")))
            .collect();
        if confirmed_at == Some(second) {
            progress.confirm();
        }
        progress.record(verdicts, Duration::from_secs(second));
        progress.note_quiet(None);
        if progress.is_over() {
            return (second, progress.has_passed());
        }
    }
    panic!("the probe does not end");
}

/// A stage that shows each cause until its second, and is proved after the last. The others are proved throughout.
fn only(stage: Stage, phases: &[(Cause, u64)]) -> impl Fn(Stage, u64) -> Cause {
    move |asked, second| {
        phases
            .iter()
            .find(|(_, until)| asked == stage && second < *until)
            .map_or(Cause::Proved, |(cause, _)| *cause)
    }
}

const FOREVER: u64 = u64::MAX;

#[test]
fn a_slow_rollout_does_not_use_up_the_time_for_a_fault() {
    let mended_at = |end| {
        play(false, move |stage, second| match stage {
            Stage::Rollout if second < 150 => Cause::Rolling,
            Stage::Reach if second < end => Cause::NotListening,
            _ => Cause::Proved,
        })
    };
    assert_eq!(mended_at(260), (261, true));
    assert_eq!(mended_at(FOREVER), (270, false));
    assert_eq!(
        play(false, only(Stage::Rollout, &[(Cause::Rolling, FOREVER)])),
        (161, false)
    );
}

#[test]
fn patience_counts_from_the_start_of_a_symptom() {
    let late_symptom = |until| {
        play(
            false,
            only(
                Stage::Reach,
                &[(Cause::NotListening, 100), (Cause::BackendBusy, until)],
            ),
        )
    };
    assert_eq!(late_symptom(150), (151, true));
    assert_eq!(late_symptom(FOREVER), (160, true));
}

#[test]
fn a_fault_ends_only_with_a_look_that_gets_further() {
    let passes = |stage, first, then| play(false, only(stage, &[(first, 5), (then, FOREVER)])).1;
    assert!(!passes(Stage::Trust, Cause::WrongCa, Cause::PodsBlocked));
    assert!(!passes(Stage::Trust, Cause::WrongCa, Cause::NoEndpoint));
    assert!(!passes(Stage::Reach, Cause::NoHandler, Cause::BackendBusy));
    assert!(!passes(
        Stage::Admission,
        Cause::Expired,
        Cause::CanaryNotCalled
    ));
    assert!(passes(Stage::Trust, Cause::EmptyBundle, Cause::PodsBlocked));
    assert!(passes(Stage::Reach, Cause::NotListening, Cause::PostOnly));
}

#[test]
fn pods_count_as_blocked_only_after_a_second_round() {
    assert_eq!(
        play(false, only(Stage::Trust, &[(Cause::PodsBlocked, FOREVER)])),
        (1, true)
    );
    assert!(
        !play(
            false,
            only(
                Stage::Trust,
                &[(Cause::PodsBlocked, 1), (Cause::WrongCa, FOREVER)]
            )
        )
        .1
    );
}

#[test]
fn strict_fails_what_would_be_unproved() {
    let outcome = |strict| {
        play(
            strict,
            only(Stage::Reach, &[(Cause::BackendError, FOREVER)]),
        )
    };
    assert_eq!([outcome(false), outcome(true)], [(0, true), (121, false)]);
}

#[test]
fn symptoms_that_take_turns_end_with_the_total_limit() {
    let flapping = |stage, second: u64| match stage {
        Stage::Reach if second % 20 < 10 => Cause::BackendBusy,
        Stage::Reach => Cause::UnknownNotFound,
        _ => Cause::Proved,
    };
    assert_eq!(play(false, flapping), (281, true));
}

#[test]
fn an_inferred_target_is_awaited_in_full_and_fails_only_once_it_is_dialled_or_under_strict() {
    let deaf = [(Cause::NotListening, FOREVER)];
    let ending = |strict, confirmed_at| {
        let (second, passed) = play_as(strict, true, confirmed_at, only(Stage::Reach, &deaf));
        (second / 10 * 10, passed)
    };
    assert_eq!(
        [
            ending(false, None),
            ending(true, None),
            ending(false, Some(101))
        ],
        [(120, true), (120, false), (220, false)]
    );
    assert_eq!(
        play_as(
            true,
            true,
            None,
            only(Stage::Trust, &[(Cause::NoConfiguration, FOREVER)])
        ),
        (0, true)
    );
}

/// Plays rounds in which `stage` always shows `cause`, to pods that have been quiet for so many
/// seconds. Returns the second at which the probe passes.
fn passes_at(limits: Limits, stage: Stage, cause: Cause, quiet_seconds: u64) -> u64 {
    let mut progress = Progress::new(Limits {
        fault: Duration::from_secs(120),
        rollout: Some(Duration::from_secs(160)),
        ..limits
    });
    for second in 0.. {
        let due = progress.due().into_iter();
        let seen = |asked| if asked == stage { cause } else { Cause::Proved };
        let verdicts = due.map(|asked| (asked, seen(asked).seen(""))).collect();
        progress.record(verdicts, Duration::from_secs(second));
        progress.note_quiet(Some(Duration::from_secs(quiet_seconds)));
        if progress.is_over() {
            assert!(progress.has_passed());
            return second;
        }
    }
    unreachable!()
}

#[test]
fn a_guess_is_awaited_from_when_its_pods_last_changed() {
    let guess = Limits {
        is_inferred: true,
        ..Limits::default()
    };
    for (stage, cause) in [
        (Stage::Reach, Cause::NotListening),
        (Stage::Trust, Cause::NotRegistered),
    ] {
        let ends = [0, 100, 500].map(|quiet| passes_at(guess, stage, cause, quiet));
        assert_eq!(ends, [121, 21, 0], "{cause:?}");
    }
}

#[test]
fn a_wait_that_ends_in_a_pass_ends_before_the_hosts_timeout() {
    let hurried = Limits {
        is_inferred: true,
        patience: Some(Duration::from_secs(40)),
        ..Limits::default()
    };
    assert_eq!(passes_at(hurried, Stage::Reach, Cause::NotListening, 0), 41);
}

#[test]
fn only_a_sentinel_waits_to_the_end_for_a_missing_replica() {
    let ends = [false, true].map(|awaits_replicas| {
        let limits = Limits {
            awaits_replicas,
            ..Limits::default()
        };
        passes_at(limits, Stage::Rollout, Cause::ShortOfReplicas, 0)
    });
    assert_eq!(ends, [61, 281]);
}

#[test]
fn half_a_round_is_no_pass() {
    let mut progress = Progress::new(Limits::default());
    let proved = Stage::ALL.map(|stage| (stage, Verdict::PROVED));
    progress.record(proved.into(), Duration::ZERO);
    assert!(progress.has_passed());

    progress.cut_short();
    assert!(!progress.has_passed());
}
