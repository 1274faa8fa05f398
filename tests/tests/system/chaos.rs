//! Short runs of `cargo xtask chaos`.

use std::process::Command;

fn chaos(arguments: &str) -> (bool, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_chaos"))
        .args(["--keys", "200", "--faults", "8"])
        .args(arguments.split(' '))
        .output()
        .unwrap();
    (
        output.status.success(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

#[test]
#[ignore = "needs a server: run `cargo xtask test`"]
fn ledger_charges_once_through_kills_freezes_and_restarts() {
    let (passed, report) = chaos("ledger-sqlite ledger-postgres");
    assert!(passed, "{report}");
}

#[test]
fn audit_fails_when_completion_is_outside_the_transaction() {
    let (passed, report) = chaos("ledger-sqlite --commit-alone");
    assert!(
        !passed && report.contains("charged twice") && !report.contains(" 0 charged twice"),
        "{report}"
    );
}

#[test]
#[ignore = "needs a server: run `cargo xtask test`"]
fn frozen_or_unheard_store_loses_nothing_and_a_wiped_one_shows_its_loss() {
    let (passed, report) = chaos("redis-frozen postgres-lost-replies redis-wiped");
    assert!(
        passed && report.matches(" 0 keys run twice").count() == 2,
        "{report}"
    );
}

#[test]
#[ignore = "needs a server: run `cargo xtask test`"]
fn nothing_passes_unchecked_on_a_healthy_node_of_a_cluster_that_fails_over() {
    let (passed, report) = chaos("cluster-frozen");
    assert!(passed && !report.contains(" 0 unchecked"), "{report}");
}

#[test]
#[ignore = "needs a server: run `cargo xtask test`"]
fn metered_calls_are_settled_once_and_leak_no_slot() {
    let (passed, report) = chaos("metering-redis");
    assert!(passed, "{report}");
}

#[test]
#[ignore = "needs a server: run `cargo xtask test`"]
fn gateways_run_no_key_twice_if_it_is_held() {
    let (passed, report) = chaos("gateways");
    assert!(passed, "{report}");

    let (passed, report) = chaos("gateways --without-hold");
    assert!(
        !passed && report.contains("keys run twice") && !report.contains(" 0 keys run twice"),
        "{report}"
    );
}

#[test]
#[ignore = "needs a server: run `cargo xtask test`"]
fn books_charge_each_key_once_and_explain_what_is_unpaid() {
    let (passed, report) = chaos("books-sqlite books-postgres");
    assert!(passed, "{report}");

    let (passed, report) = chaos("books-sqlite --without-keys");
    assert!(
        !passed && report.contains("charged twice") && !report.contains(" 0 charged twice"),
        "{report}"
    );
}

#[test]
fn each_crossing_is_delivered_under_one_id() {
    let (passed, report) = chaos("webhooks-sqlite");
    assert!(passed, "{report}");
}
