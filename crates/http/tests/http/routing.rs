use reqwest::Method;

use crate::app::{Ask, Mount, Serve, Setup};

crate::everywhere!(
    rule_covers_whatever_may_be_routed_there,
    exempt_route_skips_every_stage_and_an_exempt_network_every_limit,
    every_spelling_of_a_parameter_is_one_route_and_one_subject,
    route_in_another_routers_syntax_is_read_as_meant,
    halves_merge_their_headers_around_the_applications_authentication,
    wrong_set_up_is_an_error_that_names_the_fix,
    one_function_renders_every_refusal,
);

async fn rule_covers_whatever_may_be_routed_there<F: Serve>(setup: Setup) {
    let app = setup.start::<F>("limit.none = { routes = ['post /v1/login', 'GET /v1/report', 'PUT /orders/{n}', 'DELETE /{*all}'], by = [], quota = '0/1m' }");
    let cases = [
        (Method::POST, "/v1/login", true),
        (Method::POST, "/v1/login?a=1", true),
        (Method::POST, "/v1/%6cogin", true),
        (Method::POST, "/v1/login/", true),
        (Method::POST, "/v1//login", true),
        (Method::POST, "/V1/login", false),
        (Method::POST, "/v1/%256cogin", false),
        (Method::POST, "/v1%2Flogin", true),
        (Method::HEAD, "/v1/report", F::HEAD_IS_GET),
        (Method::PUT, "/orders/a%2Fb", true),
        (Method::PUT, "/orders/1/2", false),
        (Method::DELETE, "/orders/search", true),
    ];
    for (method, path, covered) in cases {
        assert_eq!(
            app.request(method, path).answer().await.status == 429,
            covered,
            "{path}"
        );
    }
    assert_eq!(app.runs(), 0, "a request reached a covered handler");
    assert_eq!(
        app.request(Method::PUT, "/orders/search")
            .answer()
            .await
            .status,
        201
    );
}

async fn exempt_route_skips_every_stage_and_an_exempt_network_every_limit<F: Serve>(setup: Setup) {
    let app = setup.start::<F>(
        "exempt = ['GET /v1/report', '10.0.0.0/8']
         trusted_proxies = ['127.0.0.1']
         limit.none = { by = ['ip'], quota = '0/1m' }
         idempotency.all = { scope = ['account'] }",
    );
    assert_eq!(
        app.request(Method::GET, "/v1/report")
            .bearer_auth("stranger")
            .answer()
            .await
            .limits(),
        "201"
    );
    let from = |address| app.keyed("k", "").header("x-forwarded-for", address);
    for (request, wanted) in [
        (from("10.1.2.3"), "201 run 2"),
        (from("10.1.2.3"), "201 run 2"),
        (from("10.1.2.3, 11.0.0.1"), "429 never_fits"),
    ] {
        assert_eq!(request.answer().await.summary(), wanted);
    }
    assert_eq!(
        from("10.1.2.3")
            .bearer_auth("stranger")
            .answer()
            .await
            .status,
        401
    );
}

async fn halves_merge_their_headers_around_the_applications_authentication<F: Serve>(setup: Setup) {
    let app = Setup {
        mount: Mount::Halves,
        ..setup
    }
    .start::<F>(
        "limit.ip = { by = ['ip'], quota = '4/1m' }
         limit.api = { by = ['account'], quota = '1/10s' }
         idempotency.all = { scope = ['account'] }",
    );
    assert_eq!(app.keyed("k", "").answer().await.limits(), "401 4 3 60");
    for (user, wanted) in [
        ("a", "201 1 0 10"),
        ("a", "429 1 0 10 10"),
        ("b", "201 4 0 60"),
        ("c", "429 4 0 60 60"),
    ] {
        assert_eq!(
            app.keyed("k", "")
                .header("x-user", user)
                .answer()
                .await
                .limits(),
            wanted
        );
    }
}

async fn wrong_set_up_is_an_error_that_names_the_fix<F: Serve>(mut setup: Setup) {
    let (by_ip, by_key) = (
        "limit.a = { by = ['ip'], quota = '9/1m' }",
        "limit.a = { by = ['api_key'], quota = '9/1m' }",
    );
    let cases = [
        (Mount::HalvesSwapped, by_ip, "before `outer_layer()`"),
        (Mount::Twice, by_ip, "twice"),
        (Mount::Whole, by_key, "`api_key`: set it on the `Caller`"),
        (
            Mount::Whole,
            "idempotency.a = { scope = ['environment'] }",
            "`environment`",
        ),
    ];
    for (mount, policy, fix) in cases {
        setup.mount = mount;
        let app = setup.start::<F>(policy);
        let answer = app.keyed("k", "").answer().await;
        assert!(
            answer.status == 500 && answer.member("detail").contains(fix) && app.runs() == 0,
            "{answer:?}"
        );
    }
}

#[tokio::test]
async fn missing_peer_address_or_caller_is_an_error_that_names_the_fix() {
    use catraca_store_memory::MemoryStore;
    for (by, under_axum, under_actix) in [
        ("ip", "into_make_service_with_connect_info", "peer_addr"),
        ("account", "`identify`", "`identify`"),
    ] {
        let policy = || {
            format!("limit.a = {{ by = ['{by}'], quota = '9/1m' }}")
                .parse()
                .unwrap()
        };
        let gate = catraca_axum::Catraca::builder(MemoryStore::new())
            .policy(policy())
            .build()
            .unwrap();
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, axum::Router::new().layer(gate.layer())).into_future());
        assert!(
            reqwest::Client::builder()
                .no_proxy()
                .build()
                .unwrap()
                .get(url)
                .answer()
                .await
                .member("detail")
                .contains(under_axum)
        );

        let gate = catraca_actix::Catraca::builder(MemoryStore::new())
            .policy(policy())
            .build()
            .unwrap();
        let app = actix_web::test::init_service(actix_web::App::new().wrap(gate.layer())).await;
        let body = actix_web::test::call_and_read_body(
            &app,
            actix_web::test::TestRequest::get().to_request(),
        )
        .await;
        assert!(String::from_utf8_lossy(&body).contains(under_actix));
    }
}

async fn one_function_renders_every_refusal<F: Serve>(setup: Setup) {
    let app = setup.start_with::<F>(
        "limit.api = { by = ['account'], quota = '1/1m' }",
        |builder| {
            builder.render(|refusal, request| {
                let text = format!(
                    "{} {:?} {}",
                    refusal.code(),
                    refusal.rules().collect::<Vec<_>>(),
                    request.header("x-id").unwrap()
                );
                http::Response::builder()
                    .status(refusal.status())
                    .body(text.into())
                    .unwrap()
            })
        },
    );
    let send = async |token| {
        app.post("/pay")
            .bearer_auth(token)
            .header("x-do", "refuse")
            .header("x-id", "7")
            .answer()
            .await
    };
    assert_eq!(send("stranger").await.summary(), "401 unauthorized [] 7");
    let raised = send("a").await;
    assert_eq!(
        [
            raised.summary(),
            raised.limits(),
            raised.header("content-type")
        ],
        ["402 no_credit [] 7", "402 1 0 60", ""]
    );
    let limited = send("a").await;
    assert_eq!(
        [limited.summary(), limited.limits()],
        ["429 rate_limited [\"api\"] 7", "429 1 0 60 60"]
    );
}

async fn every_spelling_of_a_parameter_is_one_route_and_one_subject<F: Serve>(setup: Setup) {
    let app = setup.start::<F>(
        "limit.big = { routes = ['/orders/big'], by = [], quota = '2/1m' }
         limit.each = { routes = ['PUT /orders/{id}'], by = ['path.id'], quota = '1/1m' }
         idempotency.big = { routes = ['POST /orders/big'], scope = [], fingerprint = false }",
    );
    let post = |path| app.post(path).header("idempotency-key", "k").answer();
    assert_eq!(post("/orders/big").await.summary(), "201 run 1");
    assert_eq!(post("/orders/%62ig").await.summary(), "201 run 1");
    assert_eq!(post("/orders/b%69g").await.status, 429);

    let put = |path| app.request(Method::PUT, path).answer();
    assert_eq!(put("/orders/a+b").await.status, 201);
    for path in ["/orders/a%2Bb", "/orders/%61%2bb", "//orders//a+b/"] {
        assert_eq!(put(path).await.status, 429, "{path}");
    }
}

async fn route_in_another_routers_syntax_is_read_as_meant<F: Serve>(setup: Setup) {
    let app = setup.start::<F>(
        r"exempt = ['/orders/pão']
          [limit.none]
          routes = ['/go/{path...}', '/actix/{tail:.*}', '/typed/{id:\d+}', '/orders/café', '/orders/ma%C3%A7%C3%A3']
          by = []
          quota = '0/1m'",
    );
    for path in [
        "/go/a/b",
        "/actix/a/b",
        "/actix/",
        "/typed/1",
        "/orders/caf%c3%a9",
        "/orders/maçã",
    ] {
        assert_eq!(app.post(path).answer().await.status, 429, "{path}");
    }
    let exempt = app
        .post("/orders/pão")
        .bearer_auth("stranger")
        .answer()
        .await;
    assert_eq!(exempt.status, 201);
}
