//! `--verbose`, which every command takes.

use crate::assert_has;
use crate::kit::*;

const PREFIX: &str = "webhook-gate: debug: ";

#[test]
fn it_adds_lines_to_stderr_and_changes_nothing_else() {
    for (plain, verbose) in [
        (&[][..], &["--verbose"][..]),
        (&["list"], &["list", "--verbose"]),
        (&["list"], &["--verbose", "list"]),
        (&["check"], &["check", "--verbose"]),
    ] {
        let (plain, verbose) = (run(plain, OPERATOR), run(verbose, OPERATOR));
        let (added, others): (Vec<_>, Vec<_>) = verbose
            .stderr
            .lines()
            .partition(|line| line.starts_with(PREFIX));

        assert_has!(added.join("\n"), "read manifests");
        assert_eq!(others, plain.stderr.lines().collect::<Vec<_>>());
        assert_eq!((verbose.code, verbose.stdout), (plain.code, plain.stdout));
    }
}

#[test]
fn every_command_takes_it() {
    let help = run(&["--help"], "").ok();
    let (_, from_commands) = help.split_once("Commands:\n").unwrap();
    let (commands, _) = from_commands.split_once("\n\n").unwrap();
    let names: Vec<_> = commands
        .lines()
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name))
        .collect();

    assert!(names.contains(&"fleet"), "{names:?}");
    for name in names {
        assert_has!(run(&[name, "--help"], "").ok(), "--verbose");
    }
}

#[test]
fn it_shows_no_secret() {
    let ca = authority("ca");
    let operator = Operator::with(|operator| {
        operator.inline(&issue(&ca, HOST, |_| {}), &ca.pem());
        operator.certificate["stringData"] = serde_json::json!({"password": "hush"});
    });
    let key = operator.certificate["data"]["tls.key"].text();

    for name in ["render", "list", "check"] {
        let log = run(&[name, "--verbose"], operator.yaml()).stderr;
        assert_has!(log, PREFIX);
        assert!(!log.contains("hush") && !log.contains(key), "{log}");
    }
}

#[cfg(unix)]
#[test]
fn after_helms_command_it_belongs_to_helm() {
    let helms = run(&["helm", "--helm=echo", "plugin", "list", "--verbose"], "");
    assert!(!helms.stderr.contains(PREFIX), "{}", helms.stderr);
    assert_eq!(helms.ok(), "plugin list --verbose\n");

    let ours = run(&["helm", "--helm=echo", "--verbose", "plugin", "list"], "");
    assert_has!(ours.stderr, PREFIX);
    assert_eq!(ours.ok(), "plugin list\n");
}
