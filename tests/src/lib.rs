//! Tests of the whole system: the examples as they are run, stored fixtures, chaos, and the docs.

/// Compiles the Rust in the documentation.
#[cfg(doctest)]
mod documents {
    #[doc = include_str!("../../README.md")]
    struct Readme;
    #[doc = include_str!("../../docs/client.md")]
    struct Client;
    #[doc = include_str!("../../docs/exactly-once.md")]
    struct ExactlyOnce;
    #[doc = include_str!("../../docs/governor.md")]
    struct Governor;
    #[doc = include_str!("../../docs/guide.md")]
    struct Guide;
    #[doc = include_str!("../../docs/rust.md")]
    struct Rust;
    #[doc = include_str!("../../docs/testing.md")]
    struct Testing;
    #[doc = include_str!("../../docs/tower.md")]
    struct Tower;
    #[doc = include_str!("../../docs/without-http.md")]
    struct WithoutHttp;
}
