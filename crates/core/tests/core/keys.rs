use proptest::collection::vec;
use proptest::prelude::*;

proptest! {
    #![proptest_config(crate::seeded(1000))]

    #[test]
    fn no_interleaving_of_owners_changes_a_done_record(steps in vec((0..700u64, 0..4u8, 0..5u8), 0..40), hold: bool) {
        crate::model::play_key(&steps, hold);
    }
}
