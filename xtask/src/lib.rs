//! The chores of this workspace
