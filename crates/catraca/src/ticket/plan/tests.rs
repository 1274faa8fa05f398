use super::Outcome::*;
use super::*;

const WHOLE: PriceStep = PriceStep::Charge(Billing::Whole);
const DELIVERED: PriceStep = PriceStep::Charge(Billing::Delivered);
const AT_LEAST: PriceStep = PriceStep::Charge(Billing::AtLeastEstimates);
const RELEASE: PriceStep = PriceStep::Release;

/// One row for each outcome of work that has begun: the key step without and with a price, whether a rule can store
/// the response, the price step, and the price step once the effect is known to have happened.
const TABLE: [(Outcome, [KeyStep; 2], bool, PriceStep, PriceStep); 8] = {
    use KeyStep::*;
    [
        (Success, [Complete; 2], false, WHOLE, WHOLE),
        (SendAgain, [Withdraw; 2], false, RELEASE, WHOLE),
        (Rejected, [Withdraw; 2], true, RELEASE, DELIVERED),
        (Failure, [Fail; 2], true, RELEASE, DELIVERED),
        (NoAnswer, [Abandon; 2], true, RELEASE, DELIVERED),
        (
            Partial,
            [Abandon, CompleteWithoutResult],
            true,
            DELIVERED,
            DELIVERED,
        ),
        (
            PartialUnread,
            [Abandon, CompleteWithoutResult],
            true,
            AT_LEAST,
            AT_LEAST,
        ),
        (Aborted, [Abandon; 2], false, PriceStep::Lapse, WHOLE),
    ]
};

#[test]
fn every_ending_follows_the_table() {
    for (outcome, keys, can_be_kept, price, price_of_effect) in TABLE {
        for (is_priced, keeps_failure) in
            [(false, false), (false, true), (true, false), (true, true)]
        {
            let mut key = keys[usize::from(is_priced)];
            if can_be_kept && keeps_failure {
                key = KeyStep::Complete;
            }
            for (effect, wanted) in [
                (None, (key, price)),
                (Some(Effect::Done), (KeyStep::Complete, price_of_effect)),
                (Some(Effect::NothingHappened), (KeyStep::Release, RELEASE)),
                (Some(Effect::NotAttempted), (KeyStep::Withdraw, RELEASE)),
                (Some(Effect::Unknown), (KeyStep::Abandon, RELEASE)),
            ] {
                let mut ending = Ending {
                    outcome,
                    effect,
                    is_priced,
                    keeps_failure,
                };
                assert_eq!(plan(ending), wanted, "{ending:?}");
                ending.outcome = NotStarted;
                assert_eq!(plan(ending), (KeyStep::Withdraw, RELEASE), "{ending:?}");
            }
        }
    }
}

#[test]
fn failure_pays_no_estimate_for_output_unless_the_caller_may_have_provoked_it() {
    let max_tokens = Estimate {
        held: 5000,
        certain: 5000,
        usual: 5000,
        guess: 1000,
    };
    for (measured, wanted) in [
        (Some(Measured::Exact(7)), [7, 7, 7]),
        (Some(Measured::Counted(7)), [7, 7, 5000]),
        (Some(Measured::Counted(6000)), [6000, 6000, 6000]),
        (Some(Measured::CountedWithoutInput(7)), [5000, 1000, 5000]),
        (Some(Measured::UnreportedInput), [5000, 5000, 5000]),
        (Some(Measured::Unreported), [5000, 0, 5000]),
        (None, [5000, 0, 5000]),
    ] {
        let billings = [
            Billing::Whole,
            Billing::Delivered,
            Billing::AtLeastEstimates,
        ];
        let amounts = billings.map(|it| priced_amount(it, measured, max_tokens));
        assert_eq!(amounts, wanted, "{measured:?}");
    }
}

#[test]
fn limits_count_what_is_charged_or_else_what_is_known() {
    let unreported = Some(Measured::Unreported);
    for (end, measured, charged, wanted) in [
        ((Success, WHOLE), unreported, Some(5000), Some(5000)),
        ((Success, WHOLE), unreported, None, None),
        ((Success, RELEASE), unreported, None, Some(0)),
        ((Partial, DELIVERED), unreported, None, Some(0)),
        (
            (Failure, RELEASE),
            Some(Measured::Counted(3)),
            None,
            Some(3),
        ),
        ((Failure, RELEASE), None, None, None),
        ((NotStarted, RELEASE), None, None, Some(0)),
    ] {
        assert_eq!(
            limited_amount(end, measured, charged),
            wanted,
            "{end:?} {measured:?}"
        );
    }
}
