//! The console's pages, as HTML. `cargo xtask stacks` opens them in a browser.

use std::time::Duration;

use catraca_gateway::NewApiKey;
use catraca_store_sqlite::rusqlite::Connection;
use catraca_tower::{Caller, Inquiry};
use reqwest::Method;
use tokio::time::{sleep, timeout};

use crate::shop::{Shop, TOKEN};
use crate::{TIMEOUT, answer, mirror};

const POLICY: &str = "
    limit.api = { by = ['account'], quota = '2/month', plans.growth = '700/month' }
    price.all.call = '1.25'
    balance.wallet.by = ['account']";

async fn page(shop: &Shop, query: &str) -> (u16, String) {
    let encoded = percent_encoding::utf8_percent_encode(query, percent_encoding::NON_ALPHANUMERIC);
    answer(
        shop.admin(Method::GET, &format!("/console?q={encoded}"))
            .basic_auth("anyone", Some(TOKEN)),
    )
    .await
}

#[track_caller]
fn assert_shows((status, html): (u16, String), wanted_status: u16, texts: &[&str]) {
    let body = html.split_once("<body>").unwrap().1;
    assert!(
        status == wanted_status && texts.iter().all(|it| body.contains(it)),
        "{status} {body}"
    );
    assert!(!body.contains("<script"), "{body}");
}

#[tokio::test]
async fn pages_say_why_a_caller_is_refused_and_what_a_call_cost() {
    let shop = Shop::start(&mirror().await, POLICY).await;
    assert_shows(
        page(&shop, "").await,
        200,
        &["Nothing was charged", "None is in force"],
    );
    let key = shop.customer("Acme Ltd").await;
    let id = shop.buy(&key).await;
    shop.buy(&key).await;

    assert_shows(
        page(&shop, "").await,
        200,
        &["2.50", "console?q=account%3DAcme+Ltd"],
    );
    assert_shows(
        page(&shop, " account=Acme Ltd ").await,
        200,
        &["2 of 2", "next call waits", "17.50", &id],
    );
    assert_shows(
        page(&shop, "account=nobody").await,
        200,
        &["gets 402 for all", "has no credit", "has no key"],
    );
    assert_shows(page(&shop, "plan=growth").await, 200, &["account=VALUE"]);
    assert_shows(page(&shop, &id).await, 200, &["Paid from", "1.25"]);
    assert_shows(page(&shop, "acme").await, 404, &["account=acme"]);
    assert_shows(page(&shop, "ip=nowhere").await, 400, &["not an IP address"]);
    assert_eq!(
        answer(shop.admin(Method::GET, "/console").bearer_auth(TOKEN))
            .await
            .0,
        401
    );

    let growing = shop
        .keys
        .create(&NewApiKey::new([("account", "big"), ("plan", "growth")]))
        .await
        .unwrap();
    for query in ["account=big", &growing.details.id] {
        assert_shows(
            page(&shop, query).await,
            200,
            &["0 of 700", &growing.details.hint],
        );
    }
}

#[tokio::test]
async fn other_peoples_text_stays_text() {
    let (shop, text) = (
        Shop::start(&mirror().await, POLICY).await,
        "\"><script>x</script>",
    );
    let id = shop.buy(&shop.customer(text).await).await;
    shop.keys
        .create(&NewApiKey::new([("account", text)]).name(text))
        .await
        .unwrap();
    let caller = Inquiry::new(Caller::new().account(text));
    shop.running
        .gateway
        .gate()
        .block("api", &caller, Duration::from_secs(60), text)
        .await
        .unwrap();
    for (query, status) in [
        ("", 200),
        (&format!("account={text}"), 200),
        (&id, 200),
        (text, 404),
    ] {
        assert_shows(
            page(&shop, query).await,
            status,
            &["&quot;&gt;&lt;script&gt;"],
        );
    }
}

#[tokio::test]
async fn long_journal_is_summed_in_blocks_and_a_figure_says_what_it_leaves_out() {
    let shop = Shop::start(&mirror().await, POLICY).await;
    shop.buy(&shop.customer("acme").await).await;
    shop.clock.advance(Duration::from_secs(86_400));
    let columns = "namespace, at, balance, subject, owner, id, kind, amount, micros";
    let copying = format!(
        "WITH RECURSIVE copies (number) AS (SELECT 1 UNION ALL SELECT number + 1 FROM copies WHERE number < 39999)
         INSERT INTO catraca_journal ({columns}) SELECT {columns} FROM copies, catraca_journal WHERE position = 2"
    );
    Connection::open(shop.file("app.db"))
        .unwrap()
        .execute_batch(&copying)
        .unwrap();

    let summing = async {
        while !page(&shop, "")
            .await
            .1
            .contains("50,000.00</strong> for 40,000 calls")
        {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(TIMEOUT, summing).await.unwrap();
    assert_shows(
        page(&shop, "").await,
        200,
        &[
            "25,000.00",
            "Left out: charges up to 2030-01-01",
            "catraca spend wallet --since 30d",
        ],
    );
    assert_shows(
        page(&shop, "account=acme").await,
        200,
        &["for 20,000 calls", "Left out: charges up to"],
    );
}
