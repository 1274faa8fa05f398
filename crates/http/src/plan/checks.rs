//! Checks across a policy's rules, beyond the validation of each rule by itself.

pub(crate) mod crowding;
pub(crate) mod giveaways;
pub(crate) mod names;
pub(crate) mod needs;
pub(crate) mod warnings;
