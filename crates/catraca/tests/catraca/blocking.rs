use std::time::Duration;

use catraca::{BlockingLimiter, Error, Limit, Limiter, ManualClock, Quota};
use catraca_store_memory::MemoryStore;
use catraca_store_sqlite::SqliteStore;

fn in_memory() -> BlockingLimiter {
    let store = MemoryStore::builder().clock(ManualClock::new()).build();
    Limiter::new(store).blocking().unwrap()
}

fn every_call_works(limiter: &BlockingLimiter) {
    let quarter = Duration::from_secs(900);
    let login = Limit::new("login", Quota::per_minute(1))
        .unwrap()
        .block_for(quarter)
        .unwrap();
    let acme = login.of("acme");

    let (_, receipt) = limiter.check_with_receipt(acme).unwrap();
    assert!(!limiter.peek(acme).unwrap().is_allowed());
    limiter.refund(receipt).unwrap();
    limiter.wait(acme).unwrap();
    assert_eq!(limiter.check(acme).unwrap().retry_after(), Some(quarter));

    limiter.reset(acme).unwrap();
    assert!(matches!(limiter.wait(acme.cost(2)), Err(Error::NeverFits)));
    assert!(limiter.check(acme).unwrap().is_allowed());
    limiter.reset(acme).unwrap();
}

#[test]
fn memory_store_needs_no_runtime() {
    every_call_works(&in_memory());
}

#[tokio::test]
async fn memory_store_works_inside_a_task_that_has_used_up_its_budget() {
    let limiter = in_memory();
    for _ in 0..200 {
        every_call_works(&limiter);
    }
}

#[test]
fn another_store_blocks_on_its_runtime_and_says_when_it_has_none() {
    let folder = tempfile::tempdir().unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let builder = SqliteStore::builder(folder.path().join("app.db")).clock(ManualClock::new());
    let limiter = Limiter::new(runtime.block_on(builder.open()).unwrap());
    assert!(matches!(limiter.blocking(), Err(Error::Invalid(_))));

    let blocking = runtime.block_on(async { limiter.blocking() }).unwrap();
    every_call_works(&blocking);

    drop(runtime);
    let api = Limit::new("api", Quota::per_minute(1)).unwrap();
    let error = blocking.peek(api.of("acme")).unwrap_err();
    assert!(error.to_string().contains("runtime"), "{error}");
}
