//! The Rust in the documentation is compiled as doctests, from `src/lib.rs`. This checks the rest.

use std::path::{Path, PathBuf};

use catraca_http::Policy;

pub fn blocks<'a>(text: &'a str, language: &str) -> Vec<&'a str> {
    text.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .collect()
}

pub fn pages() -> impl Iterator<Item = PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let folders = ["docs", "docs/contributing"].map(|it| std::fs::read_dir(root.join(it)).unwrap());
    folders
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path())
        .filter(|page| page.extension().is_some_and(|extension| extension == "md"))
        .chain(
            [
                "README.md",
                "CHANGELOG.md",
                "CONTRIBUTING.md",
                "SECURITY.md",
                "examples/README.md",
            ]
            .map(|page| root.join(page)),
        )
}

#[test]
fn every_policy_in_the_documentation_loads() {
    let mut loaded = 0;
    for page in pages() {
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

#[test]
fn recipes_for_other_drivers_are_the_ones_that_are_tested() {
    let tested = [
        include_str!("../../../xtask/stacks/sea-orm/src/lib.rs"),
        include_str!("../../../xtask/stacks/diesel-async/src/lib.rs"),
    ];
    let page = include_str!("../../../docs/exactly-once.md");
    assert_eq!(blocks(page, "rust,ignore"), tested);
}

#[test]
fn every_link_between_pages_leads_to_a_file_and_a_heading() {
    let mut followed = 0;
    for page in pages() {
        let text = std::fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1);
        for link in links.filter_map(|rest| rest.split(')').next()) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => page.clone(),
                _ => page.with_file_name(file),
            };
            let is_there = target.exists() && (anchor.is_empty() || has_heading(&target, anchor));
            assert!(is_there, "{}: {link}", page.display());
            followed += 1;
        }
    }
    assert!(followed >= 40, "{followed}");
}

fn has_heading(page: &Path, anchor: &str) -> bool {
    let text = std::fs::read_to_string(page).unwrap();
    let mut headings = text.lines().filter(|line| line.starts_with('#'));
    headings.any(|heading| {
        let kept = heading.replace(
            |it: char| it.is_ascii_punctuation() && !"-_".contains(it),
            "",
        );
        kept.trim().to_lowercase().replace(' ', "-") == anchor
    })
}
