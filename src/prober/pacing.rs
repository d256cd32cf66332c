//! How the requests of one round are run: which at once, and which not at all.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::sleep;

use super::verdict::Verdict;
use crate::contract::cause::Level;

const REQUESTS_AT_ONCE: usize = 4;

pub(super) async fn only_if<T>(is_due: bool, work: impl Future<Output = T>) -> Option<T> {
    if is_due { Some(work.await) } else { None }
}

/// The gravest verdict of `looks`, which end early where the apiserver shows a fault or nothing.
/// The first look goes alone, since it usually decides.
pub(super) async fn until_fault(
    mut looks: impl Iterator<Item = impl Future<Output = Verdict>>,
) -> Verdict {
    let first = stream::iter(looks.next()).buffered(1);
    let others = stream::iter(looks).buffer_unordered(REQUESTS_AT_ONCE);
    let mut verdicts = std::pin::pin!(first.chain(others));

    let mut worst = Verdict::PROVED;
    while worst.level < Level::Blind
        && let Some(next) = verdicts.next().await
    {
        worst = Verdict::gravest([worst, next]);
    }
    worst
}

/// Starts `look` again if it has not ended after `delay`, and takes whichever ends first.
pub(super) async fn quicker_of_two<F: Future>(
    look: impl Fn() -> F,
    delay: Option<Duration>,
) -> F::Output {
    let second = async {
        sleep(delay?).await;
        Some(look().await)
    };
    tokio::select! {
        biased;
        seen = look() => seen,
        Some(seen) = second => seen,
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// Which look ends first, and how many began, where the first takes `first` and a second takes no time.
    async fn race(first: Duration, delay: Option<Duration>) -> (u32, u32) {
        let begun = Cell::new(0);
        let look = || async {
            let number = begun.replace(begun.get() + 1) + 1;
            if number == 1 {
                sleep(first).await;
            }
            number
        };
        (quicker_of_two(look, delay).await, begun.get())
    }

    #[tokio::test]
    async fn a_look_that_hangs_is_overtaken_only_where_a_second_is_allowed() {
        let (short, long) = (Duration::from_millis(10), Duration::from_secs(3600));
        assert_eq!(race(long, Some(short)).await, (2, 2));
        assert_eq!(race(short, Some(long)).await, (1, 1));
        assert_eq!(race(short, None).await, (1, 1));
    }
}
