use crate::app::{Ask, Serve, Setup};

const POLICY: &str = "limit.api = { by = [], quota = '100/1m' }
    idempotency.all = { scope = [], max_result = '2 KiB', omit_headers = ['X-Trace'], on_unknown = 'hold', fingerprint = false }";

crate::everywhere!(
    replay_has_the_same_bytes_and_the_answers_own_headers,
    stream_arrives_as_it_comes_and_is_recorded_even_if_its_client_leaves,
    stream_is_recorded_while_its_client_does_not_read,
    broken_stream_is_never_replayed,
    oversized_response_reaches_its_first_caller_and_never_runs_again,
);

async fn replay_has_the_same_bytes_and_the_answers_own_headers<F: Serve>(setup: Setup) {
    let (app, binary) = (setup.start::<F>(POLICY), (0..=255).collect::<Vec<u8>>());
    let first = app
        .keyed("k", "headers echo")
        .body(binary.clone())
        .answer()
        .await;
    let again = app.keyed("k", "").answer().await;
    assert_eq!(
        (again.status, &again.body[..], again.header("link")),
        (201, &binary[..], "<a>, <b> | <c>".into())
    );
    for name in [
        "location",
        "link",
        "content-encoding",
        "content-length",
        "content-type",
    ] {
        assert_eq!(again.header(name), first.header(name), "{name}");
    }
    for name in ["set-cookie", "x-request-id", "x-ratelimit-limit", "x-trace"] {
        assert!(
            first.headers.contains_key(name) && !again.headers.contains_key(name),
            "{name}"
        );
    }
    assert_eq!(
        [
            first.limits(),
            again.limits(),
            first.header("idempotent-replayed")
        ],
        ["201 100 99 60", "201 100 98 60", ""]
    );
    for _ in 0..2 {
        assert_eq!(
            (
                app.keyed("empty", "echo 204").answer().await.summary(),
                app.runs()
            ),
            ("204 ".into(), 2)
        );
    }
}

async fn stream_arrives_as_it_comes_and_is_recorded_even_if_its_client_leaves<F: Serve>(
    setup: Setup,
) {
    let app = setup.start::<F>(POLICY);
    for (run, stays) in [(1, true), (2, false)] {
        let key = run.to_string();
        let mut response = app.keyed(&key, "stream").body("ends").send().await.unwrap();
        assert_eq!(
            response.chunk().await.unwrap().unwrap(),
            format!("run {run} ")
        );
        assert_eq!(app.keyed(&key, "").answer().await.status, 409);
        let response = stays.then_some(response);
        app.handler.go_on.add_permits(1);
        if let Some(response) = response {
            assert_eq!(response.bytes().await.unwrap(), "ends");
        }
        assert_eq!(
            app.settled(app.keyed(&key, "")).await.summary(),
            format!("201 run {run} ends")
        );
    }
}

async fn stream_is_recorded_while_its_client_does_not_read<F: Serve>(setup: Setup) {
    let app = setup.start::<F>("idempotency.all = { scope = [], max_result = '16 MiB' }");
    let unread = app.keyed("k", "long-stream").send().await.unwrap();
    assert_eq!(app.settled(app.keyed("k", "")).await.body.len(), 240 << 16);
    assert_eq!(
        (unread.bytes().await.unwrap().len(), app.runs()),
        (240 << 16, 1)
    );
}

async fn broken_stream_is_never_replayed<F: Serve>(setup: Setup) {
    let app = setup.start::<F>(POLICY);
    let response = app.keyed("k", "broken-stream").send().await.unwrap();
    app.handler.go_on.add_permits(1);
    assert!(response.bytes().await.is_err());
    assert_eq!(
        app.keyed("k", "").answer().await.summary(),
        "409 idempotency_outcome_unknown"
    );
}

async fn oversized_response_reaches_its_first_caller_and_never_runs_again<F: Serve>(setup: Setup) {
    let (app, large) = (setup.start::<F>(POLICY), vec![b'x'; 100_000]);
    for orders in ["echo", "stream"] {
        let response = app
            .keyed(orders, orders)
            .body(large.clone())
            .send()
            .await
            .unwrap();
        app.handler.go_on.add_permits((orders == "stream").into());
        assert!(response.bytes().await.unwrap().ends_with(&large));
        let retry = app.keyed(orders, "").answer().await;
        assert_eq!(
            [retry.summary(), retry.header("retry-after")],
            ["409 idempotency_not_replayable", ""]
        );
    }
    assert_eq!(app.runs(), 2);
}
