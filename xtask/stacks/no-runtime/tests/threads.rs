use catraca_store_memory::{Limit, Limiter, ManualClock, MemoryStore, Quota};

#[test]
fn threads_share_a_limit_exactly() {
    let store = MemoryStore::builder().clock(ManualClock::new()).build();
    let limiter = Limiter::new(store).blocking().unwrap();
    let api = Limit::new("api", Quota::per_minute(100)).unwrap();

    let is_allowed = |_: &u32| limiter.check(api.of("acme")).unwrap().is_allowed();
    let admitted: usize = std::thread::scope(|scope| {
        let threads = [(); 4].map(|()| scope.spawn(|| (0..100).filter(is_allowed).count()));
        threads.map(|thread| thread.join().unwrap()).iter().sum()
    });
    assert_eq!(admitted, 100);
}
