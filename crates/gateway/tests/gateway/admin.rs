//! The admin port's routes, and their description.

use reqwest::Method;
use serde_json::json;

use crate::shop::{Shop, TOKEN, json_of};
use crate::{assert_refused, mirror};

const POLICY: &str = "price.all.call = '1'\nbalance.wallet.by = ['account']";

#[tokio::test]
async fn each_described_verb_is_served_and_needs_the_bearer_token() {
    let shop = Shop::start(&mirror().await, POLICY).await;
    let (_, document) = json_of(shop.admin(Method::GET, "/openapi.json")).await;
    let paths = document["paths"].as_object().unwrap();
    assert_eq!(paths.len(), 24);
    for (path, item) in paths {
        assert!(item["post"]["summary"].is_string(), "{path}");
        let post = || shop.admin(Method::POST, path);
        assert_refused(post().basic_auth("admin", Some(TOKEN)), 401, "unauthorized").await;
        for body in [r#"{"misspelt": 1}"#, "[]"] {
            assert_refused(post().bearer_auth(TOKEN).body(body), 400, "invalid_request").await;
        }
        assert_refused(
            shop.admin(Method::GET, path).bearer_auth(TOKEN),
            405,
            "method_not_allowed",
        )
        .await;
    }

    let credit =
        &paths["/v1/credit"]["post"]["requestBody"]["content"]["application/json"]["schema"];
    assert_eq!(credit["required"], json!(["balance", "amount", "id"]));
    let text = document.to_string();
    for reference in text.split("\"$ref\":\"#").skip(1) {
        assert!(
            document
                .pointer(reference.split('"').next().unwrap())
                .is_some(),
            "{reference}"
        );
    }
}

#[tokio::test]
async fn key_that_the_policy_could_not_serve_is_not_made() {
    let shop = Shop::start(&mirror().await, POLICY).await;
    let verb = |name: &str, arguments: serde_json::Value| {
        json_of(
            shop.admin(Method::POST, &format!("/v1/api-key/{name}"))
                .bearer_auth(TOKEN)
                .body(arguments.to_string()),
        )
    };
    let (status, problem) = verb("create", json!({ "caller": { "acount": "acme" } })).await;
    assert!(
        status == 400
            && problem["detail"]
                .as_str()
                .unwrap()
                .contains("needs the attribute `account`"),
        "{problem}"
    );

    let (_, key) = verb("create", json!({ "caller": { "account": 7 } })).await;
    assert_eq!(key["caller"], json!({ "account": "7" }));
    assert_eq!(
        verb(
            "update",
            json!({ "id": key["id"], "caller": { "terms.overdraft.walet": "5" } })
        )
        .await
        .0,
        400
    );
    assert_eq!(
        verb(
            "update",
            json!({ "where": {}, "caller": { "plan": "free" } })
        )
        .await
        .0,
        400
    );
    assert_eq!(
        verb(
            "update",
            json!({ "id": "kid_0", "caller": { "plan": "free" } })
        )
        .await
        .0,
        404
    );
    assert_eq!(
        verb(
            "update",
            json!({ "where": { "account": "7" }, "caller": { "plan": "free" } })
        )
        .await
        .1,
        json!({ "updated": 1 })
    );
}
