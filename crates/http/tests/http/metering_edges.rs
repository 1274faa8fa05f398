use std::sync::{Arc, Mutex};

use catraca_http::{Caller, Event, EventKind, Inquiry, Meter, Quota};

use crate::app::{App, Ask, Serve, Setup, secs};

crate::everywhere!(
    small_plan_is_served_to_its_last_unit,
    running_call_causes_a_short_wait_and_no_block,
    override_that_a_request_chooses_cannot_wipe_the_count,
    override_shares_the_counter_where_it_can_wipe_nothing,
    headers_show_an_extension_that_was_used_up,
    extension_follows_blocks_grants_and_reloads,
    settlement_warns_under_the_quota_of_its_moment,
    shadow_rule_is_not_charged_for_what_it_would_refuse,
    observer_hears_each_settlement_and_what_the_rule_counted_by,
);

fn tokens(fields: &str) -> String {
    format!("[limit.tokens]\nby = ['account']\nunit = 'tokens'\n{fields}")
}

fn acme() -> Inquiry {
    Caller::new().account("acme").into()
}

impl<F> App<F> {
    async fn running_call(&self) -> Meter {
        assert_eq!(self.order("keep").answer().await.status, 201);
        self.handler.meters.lock().unwrap().pop().unwrap()
    }

    async fn statuses(&self, calls: usize, model: &str) -> Vec<u16> {
        let mut statuses = Vec::new();
        for _ in 0..calls {
            let request = self.order("").body(format!(r#"{{"model":"{model}"}}"#));
            statuses.push(request.answer().await.status);
        }
        statuses
    }
}

async fn small_plan_is_served_to_its_last_unit<F: Serve>(setup: Setup) {
    let app = setup.start::<F>(&tokens("quota = '500/month'\ncost = 1000"));
    for used in [10, 10, 10, 10, 10, 449, 1] {
        let answer = app.order(&format!("tokens={used}")).answer().await;
        assert_eq!(answer.status, 201);
    }
    assert_eq!(
        app.order("").answer().await.limits(),
        "429 500 0 2678400 2678400"
    );
}

async fn running_call_causes_a_short_wait_and_no_block<F: Serve>(setup: Setup) {
    let fields = "quota = '5000/month'\ncost_from = 'body.max_tokens'\nblock_for = '1h'";
    let app = setup.start::<F>(&tokens(fields));
    let large = |orders| app.order(orders).body(r#"{"max_tokens": 4000}"#).answer();
    assert_eq!(large("keep tokens=10").await.status, 201);
    assert_eq!(large("").await.limits(), "429 5000 1000 5 5");

    app.handler.meters.lock().unwrap().clear();
    assert_eq!(large("").await.status, 201);
}

async fn override_that_a_request_chooses_cannot_wipe_the_count<F: Serve>(setup: Setup) {
    let fast = "{ when = { 'body.model' = 'fast' }, quota = '100/1s' }";
    for fields in [
        format!("quota = '3/1h'\noverrides = [{fast}]"),
        format!("quota = '3/1h'\nalgorithm = 'fixed'\noverrides = [{fast}]"),
        format!(
            "quota = '9/1s'\noverrides = [{fast}, {{ when = {{ account = 'acme' }}, quota = '3/1h' }}]"
        ),
        format!(
            "quota = '3/1h'\nalgorithm = 'gcra'\noverrides = [{}]",
            fast.replace("100/1s", "1M/1h")
        ),
    ] {
        let app = setup.start::<F>(&format!("[limit.api]\nby = ['account']\n{fields}"));
        assert_eq!(app.statuses(3, "slow").await, [201; 3]);
        assert_eq!(app.statuses(2, "fast").await, [201; 2]);

        let of_fast = acme().with("body.model", "fast");
        let used = async || {
            app.gate.explain(&of_fast).await.unwrap()[0]
                .status
                .unwrap()
                .used()
        };
        assert_eq!((app.used().await[0], used().await), (3, 2), "{fields}");
        app.clock.advance(secs(1));
        assert_eq!(app.statuses(1, "slow").await, [429], "{fields}");

        assert_eq!(app.statuses(1, "fast").await, [201]);
        app.gate.reset("api", &acme()).await.unwrap();
        assert_eq!((app.used().await[0], used().await), (0, 0));
    }
}

async fn override_shares_the_counter_where_it_can_wipe_nothing<F: Serve>(setup: Setup) {
    let app = setup.start::<F>(
        "limit.api = { by = ['account'], quota = '3/1h', overrides = [{ when = { 'body.model' = 'fast' }, quota = '4/1h' }] }",
    );
    assert_eq!(app.statuses(2, "slow").await, [201; 2]);
    assert_eq!(app.statuses(3, "fast").await, [201, 201, 429]);
}

async fn headers_show_an_extension_that_was_used_up<F: Serve>(setup: Setup) {
    let app = setup.start::<F>(&tokens("quota = '1000/1m'\ncost = 100"));
    let answer = app.order("tokens+500 tokens=600").answer().await;
    assert_eq!(answer.limits(), "201 1000 400 60");
}

async fn extension_follows_blocks_grants_and_reloads<F: Serve>(setup: Setup) {
    let policy = |quota| tokens(&format!("quota = '{quota}'\ncost = 1000"));
    let app = setup.start::<F>(&policy("1000/1h"));
    let meter = app.running_call().await;
    let extension = async || meter.extend("tokens", 500).await.unwrap();
    assert!(!extension().await.is_allowed());

    let more = Quota::per_hour(1500);
    app.gate
        .grant("tokens", &acme(), more, secs(60), "")
        .await
        .unwrap();
    assert!(extension().await.is_allowed());
    app.gate
        .block("tokens", &acme(), secs(90), "")
        .await
        .unwrap();
    app.gate
        .set_policy(&policy("9000/day").parse().unwrap())
        .unwrap();
    assert_eq!(extension().await.retry_after(), Some(secs(90)));

    app.clock.advance(secs(90));
    assert_eq!(extension().await.limits()[0].remaining(), 7000);
    meter.record("tokens", 70);
    meter.settle().await.unwrap();
    app.clock.advance(secs(7200));
    assert_eq!(app.used().await, [70]);
}

async fn settlement_warns_under_the_quota_of_its_moment<F: Serve>(setup: Setup) {
    let app = setup.start::<F>(&tokens("quota = '1000/month'\nwarn_at = [80, 100]"));
    let meter = app.running_call().await;
    let more = Quota::per_month(2000);
    app.gate
        .grant("tokens", &acme(), more, secs(60), "")
        .await
        .unwrap();
    meter.record("tokens", 1000);
    meter.settle().await.unwrap();
    assert_eq!(app.heard(EventKind::QuotaWarning, "tokens"), 0);

    app.order("tokens=1000").answer().await;
    assert_eq!(app.heard(EventKind::QuotaWarning, "tokens"), 2);
}

async fn shadow_rule_is_not_charged_for_what_it_would_refuse<F: Serve>(setup: Setup) {
    let app = setup.start::<F>(&tokens("quota = '500/1m'\ncost = 100\nshadow = true"));
    for _ in 0..12 {
        assert_eq!(app.order("tokens=100").answer().await.status, 201);
        app.clock.advance(secs(10));
    }
    assert_eq!(app.heard(EventKind::ShadowDenied, "tokens"), 2);
}

async fn observer_hears_each_settlement_and_what_the_rule_counted_by<F: Serve>(setup: Setup) {
    let lines = Arc::<Mutex<Vec<String>>>::default();
    let heard = lines.clone();
    let observer = move |it: &Event<'_>| {
        if matches!(
            it.kind(),
            EventKind::Settled | EventKind::Denied | EventKind::Refused
        ) {
            let (model, id) = (it.attribute("body.model"), it.attribute("path.id"));
            let words = [Some(it.kind().as_str()), model, id, it.unit()];
            let numbers = [it.estimate(), it.usage()];
            let line = words.into_iter().flatten().map(String::from);
            let line = line.chain(numbers.into_iter().flatten().map(|it| it.to_string()));
            heard
                .lock()
                .unwrap()
                .push(line.collect::<Vec<_>>().join(" "));
        }
    };
    let policy = "limit.tokens = { routes = ['/orders/{id}'], by = ['body.model', 'path.id'], quota = '200/1m', unit = 'tokens', cost = 100 }";
    let app = setup.start_with::<F>(policy, |builder| builder.observer(observer));
    for orders in ["tokens=30", "", "tokens=90", "tokens=1"] {
        let request = app.post("/orders/7").header("x-do", orders);
        request.body(r#"{"model":"small"}"#).answer().await;
    }
    assert_eq!(
        *lines.lock().unwrap(),
        [
            "settled small 7 tokens 100 30",
            "settled small 7 tokens 100 100",
            "settled small 7 tokens 100 90",
            "denied small 7",
            "refused small 7"
        ]
    );
}
