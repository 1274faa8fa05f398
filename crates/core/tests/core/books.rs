//! Prices, and the books' operations.

use catraca_core::__private::books::{MAX_MICROS, Tariff, UnitRate};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::books_model::{Step, play};
use crate::seeded;

fn tariff(call: i128, rates: &[(i128, u64)]) -> Option<Tariff> {
    let mut rates = rates
        .iter()
        .map(|&(amount, count)| UnitRate { amount, count });
    rates.try_fold(Tariff::new(call), Tariff::with_rate)
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn books_follow_their_model(steps in vec(any::<Step>(), 0..120)) {
        play(&steps);
    }

    #[test]
    fn price_is_the_exact_sum_rounded_up_once(
        call in 0..5000_i128,
        units in vec((0..50_000_000_i128, 1..1000_u64, 0..1_000_000_u64), 0..5),
    ) {
        let denominator: i128 = units.iter().map(|unit| i128::from(unit.1)).product();
        let part = |&(amount, count, used): &(i128, u64, u64)| amount * i128::from(used) * (denominator / i128::from(count));
        let exact = call * denominator + units.iter().map(part).sum::<i128>();

        let rates: Vec<_> = units.iter().map(|unit| (unit.0, unit.1)).collect();
        let price = tariff(call, &rates).unwrap().price(units.iter().map(|unit| unit.2));
        prop_assert!((price - 1) * denominator < exact && exact <= price * denominator);
    }
}

#[test]
fn largest_numbers_give_the_largest_price() {
    let dear = tariff(MAX_MICROS, &[(MAX_MICROS, 1); 16]).unwrap();
    assert_eq!(dear.price([u64::MAX; 16]), MAX_MICROS);
    assert_eq!(tariff(0, &[(1, u64::MAX), (1, u64::MAX - 1)]), None);
}
