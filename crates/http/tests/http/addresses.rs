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
        ("10.0.0.1", &[b"6.6.6.6,"], "10.0.0.1"),
        ("10.0.0.1", &[b"10.0.0.3, 10.0.0.2"], "10.0.0.3"),
    ];
    for (peer, lines, wanted) in cases {
        assert_eq!(client("x-forwarded-for", peer, lines), wanted, "{lines:?}");
    }
}

#[test]
fn forwarded_and_a_named_header_cannot_be_spoofed_through_quotes() {
    let cases: [(&str, &[u8], &str); 6] = [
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
        "trusted_proxies = ['127.0.0.0/8']\nlimit.ip = { by = ['ip'], quota = '1/1m' }",
    );
    let cases = [
        ("1.10.100.0:1000", 201),
        ("1.10.100.0:2000", 429),
        ("::ffff:1.10.100.0", 429),
        ("::ffff:11.0.100.0", 201),
        ("2001:db8:0:100::1", 201),
        ("2001:db8:0:1ff:ffff::2", 429),
        ("2001:db8:0:200::1", 201),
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
