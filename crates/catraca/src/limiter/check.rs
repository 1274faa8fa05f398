//! The future of a check. An `async fn` cannot be forced inline, and copying the charge into its state and the decision
//! out again would cost as much as a check on the memory store does.

use std::pin::Pin;
use std::task::{Context, Poll};

use crate::{Charge, Decision, Error, Limiter};

pub(super) struct Check<'l, C, M, F> {
    limiter: &'l Limiter,
    /// The charges, and what makes the future that asks a store with I/O.
    unasked: Option<(C, M)>,
    later: Option<Pin<Box<F>>>,
}

/// Nothing is pinned in place.
impl<C, M, F> Unpin for Check<'_, C, M, F> {}

/// The compiler's own would hold all of `F`'s, and be too large to inline.
impl<C, M, F> Drop for Check<'_, C, M, F> {
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        #[inline(never)]
        fn discard<F>(_later: Pin<Box<F>>) {}
        if let Some(later) = self.later.take() {
            discard(later);
        }
    }
}

impl<'l, 'a, C, M, F> Check<'l, C, M, F>
where
    C: AsRef<[Charge<'a>]>,
    M: FnOnce(&'l Limiter, C) -> F,
    F: Future<Output = Result<Decision, Error>>,
{
    #[inline(always)]
    pub fn new(limiter: &'l Limiter, charges: C, later: M) -> Self {
        Self {
            limiter,
            unasked: Some((charges, later)),
            later: None,
        }
    }

    /// Writing to `out` in place of returning a decision lets the caller keep its own in registers.
    #[cold]
    #[inline(never)]
    fn poll_into(
        &mut self,
        out: &mut Decision,
        context: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        if let Some((charges, later)) = self.unasked.take() {
            if let Some(decision) = self.limiter.check_and_report_now(charges.as_ref(), None) {
                *out = decision;
                return Poll::Ready(Ok(()));
            }
            self.later = Some(Box::pin(later(self.limiter, charges)));
        }
        let later = self
            .later
            .as_mut()
            .expect("a check is not polled after it has ended");
        later
            .as_mut()
            .poll(context)
            .map_ok(|decision| *out = decision)
    }
}

impl<'l, 'a, C, M, F> Future for Check<'l, C, M, F>
where
    C: AsRef<[Charge<'a>]>,
    M: FnOnce(&'l Limiter, C) -> F,
    F: Future<Output = Result<Decision, Error>>,
{
    type Output = F::Output;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        if let Some((charges, _)) = &self.unasked
            && let Some(decision) = self.limiter.check_unobserved_now(charges.as_ref())
        {
            self.unasked = None;
            return Poll::Ready(Ok(decision));
        }
        let mut decision = Decision::empty();
        self.poll_into(&mut decision, context).map_ok(|()| decision)
    }
}
