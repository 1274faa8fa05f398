use catraca::__private::{Grants, Label, MAX_GRANTS};
use catraca::{Error, GrantKind, StoreErrorKind};
use tokio::time::{advance, sleep};

use crate::rig::{Fault, Switched, secs};

fn process(store: &Switched) -> Grants {
    Grants::new(
        store.clone(),
        secs(2),
        Default::default(),
        Default::default(),
    )
}

async fn block(grants: &Grants, subject: &str, seconds: u64) -> Result<(), Error> {
    grants
        .put(
            "api",
            &[subject],
            &Label::new(),
            GrantKind::Block,
            secs(seconds),
            "",
        )
        .await
        .map(drop)
}

#[tokio::test(start_paused = true)]
async fn block_arrives_within_two_seconds_and_holds_through_an_outage_until_its_end() {
    let store = Switched::new();
    let service = process(&store);
    sleep(secs(5)).await;
    block(&process(&store), "a", 60).await.unwrap();
    sleep(secs(2)).await;

    store.set(Fault::Fails(StoreErrorKind::Unavailable));
    sleep(secs(57)).await;
    assert_eq!(service.find("api", &["a"]).unwrap().left, secs(1));
    sleep(secs(1)).await;
    assert!(service.find("api", &["a"]).is_none());
}

#[tokio::test(start_paused = true)]
async fn ten_thousand_cost_no_call_to_find_and_one_more_waits_for_an_end() {
    let store = Switched::new();
    let grants = process(&store);
    for number in 0..MAX_GRANTS {
        block(
            &grants,
            &number.to_string(),
            if number == 7 { 60 } else { 3600 },
        )
        .await
        .unwrap();
    }
    assert!(
        block(&grants, "more", 60)
            .await
            .unwrap_err()
            .to_string()
            .contains("10000 grants")
    );
    block(&grants, "8", 3600).await.unwrap();

    let service = process(&store);
    service.refresh().await.unwrap();
    let calls = store.calls();
    assert!((0..MAX_GRANTS).all(|number| service.find("api", &[&number.to_string()]).is_some()));
    service.refresh().await.unwrap();
    assert!(store.calls() - calls <= 3, "only the index is read again");

    advance(secs(60)).await;
    block(&grants, "more", 60).await.unwrap();
    assert!(block(&grants, "still more", 60).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn new_process_waits_for_a_store_that_is_overloaded_but_not_for_one_that_is_down() {
    for (kind, goes_on) in [
        (StoreErrorKind::Overloaded, false),
        (StoreErrorKind::Unavailable, true),
    ] {
        let store = Switched::new();
        store.set(Fault::Fails(kind));
        assert_eq!(
            process(&store).get_ready().await.is_ok(),
            goes_on,
            "{kind:?}"
        );
    }
}
