//! The Rust in the documentation is compiled as doctests, from `src/lib.rs`. This checks the rest.

use catraca_http::Policy;

fn blocks<'a>(text: &'a str, language: &str) -> Vec<&'a str> {
    text.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .collect()
}

#[test]
fn every_policy_in_the_documentation_loads() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let pages = std::fs::read_dir(root.join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .chain([root.join("README.md")]);
    let mut loaded = 0;
    for page in pages.filter(|page| page.extension().is_some_and(|extension| extension == "md")) {
        let text = std::fs::read_to_string(&page).unwrap();
        for snippet in blocks(&text, "toml")
            .into_iter()
            .filter(|snippet| !snippet.contains("[dependencies]"))
        {
            let _ = snippet
                .parse::<Policy>()
                .unwrap_or_else(|error| panic!("{}: {error}\n{snippet}", page.display()));
            loaded += 1;
        }
    }
    assert!(loaded >= 8, "{loaded}");
}

#[test]
fn store_in_the_documentation_is_the_one_that_passes_the_suite() {
    assert!(
        include_str!("../../../docs/own-store.md").contains(include_str!(
            "../../../crates/conformance/tests/own_store.rs"
        ))
    );
}
