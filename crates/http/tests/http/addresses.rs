use catraca_http::__adapter::{ClientIp, ForwardingHeader, Snapshot};

use crate::app::{Ask, Serve, Setup};

crate::everywhere!(clients_behind_a_proxy_are_told_apart_and_grouped_by_prefix);

fn client(header: &str, peer: &str, lines: &[&[u8]]) -> String {
    let mut head = Snapshot::new("GET", "/", None, Some(peer.parse().unwrap()));
    let name: http::HeaderName = header.parse().unwrap();
    for line in lines {
        head.push_header(header, line);
    }
    let header = match header {
        "x-forwarded-for" => ForwardingHeader::XForwardedFor,
        "forwarded" => ForwardingHeader::Forwarded,
        _ => ForwardingHeader::Named(name),
    };
    ClientIp::new(vec!["10.0.0.0/8".parse().unwrap()], header, 56)
        .of(&head)
        .unwrap()
        .to_string()
}

#[test]
fn only_what_trusted_hops_added_counts() {
    let cases: [(&str, &[&[u8]], &str); 11] = [
        ("9.9.9.9", &[b"1.1.1.1"], "9.9.9.9"),
        ("::ffff:9.9.9.9", &[], "9.9.9.9"),
        ("::ffff:10.0.0.1", &[b"::ffff:1.1.1.1"], "1.1.1.1"),
        ("10.0.0.1", &[], "10.0.0.1"),
        ("10.0.0.1", &[b"6.6.6.6, 1.1.1.1,10.0.0.2"], "1.1.1.1"),
        (
            "10.0.0.1",
            &[b"6.6.6.6", b"1.1.1.1", b"10.0.0.2"],
            "1.1.1.1",
        ),
        ("10.0.0.1", &[b"\xff\", 1.1.1.1:443"], "1.1.1.1"),
        ("10.0.0.1", &[b"[2001:db8::1]:443"], "2001:db8::1"),
        ("10.0.0.1", &[b"6.6.6.6, unknown, 10.0.0.2"], "10.0.0.2"),
        ("10.0.0.1", &[b"6.6.6.6, 1.1.1.1,,", b""], "1.1.1.1"),
        ("10.0.0.1", &[b"10.0.0.3, 10.0.0.2"], "10.0.0.3"),
    ];
    for (peer, lines, wanted) in cases {
        assert_eq!(client("x-forwarded-for", peer, lines), wanted, "{lines:?}");
    }
}

#[test]
fn forwarded_and_a_named_header_cannot_be_spoofed_through_quotes() {
    let cases: [(&str, &[u8], &str); 12] = [
        ("forwarded", b"for=\"192.0.2.7:_p1\"", "192.0.2.7"),
        ("forwarded", b"for=\"[2001:db8::1]:_p1\",", "2001:db8::1"),
        ("x-real-ip", b"fe80::1%eth0", "fe80::1"),
        ("cloudfront-viewer-address", b"192.0.2.7:46532", "192.0.2.7"),
        (
            "cloudfront-viewer-address",
            b"2001:db8::1:4653",
            "2001:db8::1",
        ),
        (
            "cloudfront-viewer-address",
            b"2001:db8:85a3:0:0:8a2e:370:7334:46532",
            "2001:db8:85a3::8a2e:370:7334",
        ),
        (
            "forwarded",
            b"for=6.6.6.6, proto=https;For=\"[2001:db8::1]:80\", for=10.0.0.2",
            "2001:db8::1",
        ),
        (
            "forwarded",
            b"for=1.1.1.1;host=\"a,for=6.6.6.6\"",
            "1.1.1.1",
        ),
        (
            "forwarded",
            b"for=1.1.1.1;host=\"a\\\";for=6.6.6.6;b=\\\"\"",
            "1.1.1.1",
        ),
        ("forwarded", b"for=\"6.6.6.6, for=1.1.1.1", "1.1.1.1"),
        ("forwarded", b"for=6.6.6.6, for=_hidden", "10.0.0.1"),
        ("x-real-ip", b"6.6.6.6, 10.0.0.7", "10.0.0.7"),
    ];
    for (header, line, wanted) in cases {
        assert_eq!(
            client(header, "10.0.0.1", &[line]),
            wanted,
            "{}",
            String::from_utf8_lossy(line)
        );
    }
}

async fn clients_behind_a_proxy_are_told_apart_and_grouped_by_prefix<F: Serve>(setup: Setup) {
    let app = setup.start::<F>(
        "trusted_proxies = ['::ffff:127.0.0.0/104']\nlimit.ip = { by = ['ip'], quota = '1/1m' }",
    );
    let cases = [
        ("1.10.100.0:1000", 201),
        ("1.10.100.0:2000", 429),
        ("::ffff:1.10.100.0", 429),
        ("::ffff:11.0.100.0", 201),
        ("2001:db8:0:100::1", 201),
        ("2001:db8:0:1ff:ffff::2", 429),
        ("2001:db8:0:200::1", 201),
        ("64:ff9b::203.0.113.9", 201),
        ("64:ff9b::198.51.100.7", 201),
        ("203.0.113.9", 429),
    ];
    for (address, status) in cases {
        assert_eq!(
            app.post("/pay")
                .header("x-forwarded-for", address)
                .answer()
                .await
                .status,
            status,
            "{address}"
        );
    }
}

#[cfg(unix)]
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn proxy_on_a_unix_socket_is_believed_if_the_policy_says_so() {
    use catraca_store_memory::MemoryStore;

    let folder = tempfile::tempdir().unwrap();
    for (trusted, wanted) in [("unix", [404, 429, 404]), ("127.0.0.1", [500; 3])] {
        let policy = format!(
            "trusted_proxies = ['{trusted}']\nlimit.ip = {{ by = ['ip'], quota = '1/1m' }}"
        );
        let sockets = ["axum", "actix"].map(|name| folder.path().join(format!("{name}-{trusted}")));

        let gate =
            catraca_axum::Catraca::builder(MemoryStore::new()).policy(policy.parse().unwrap());
        let app = axum::Router::new().layer(gate.build().unwrap().layer());
        let listener = tokio::net::UnixListener::bind(&sockets[0]).unwrap();
        tokio::spawn(axum::serve(listener, app).into_future());

        let gate =
            catraca_actix::Catraca::builder(MemoryStore::new()).policy(policy.parse().unwrap());
        let gate = gate.build().unwrap();
        let server = actix_web::HttpServer::new(move || actix_web::App::new().wrap(gate.layer()));
        tokio::spawn(
            server
                .workers(1)
                .disable_signals()
                .bind_uds(&sockets[1])
                .unwrap()
                .run(),
        );

        for socket in sockets {
            let client = reqwest::Client::builder()
                .unix_socket(socket)
                .build()
                .unwrap();
            let mut statuses = Vec::new();
            for address in ["192.0.2.1", "192.0.2.1", "192.0.2.2"] {
                let request = client
                    .get("http://localhost/")
                    .header("x-forwarded-for", address);
                statuses.push(request.answer().await.status);
            }
            assert_eq!(statuses, wanted);
        }
    }
}
