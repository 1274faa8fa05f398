//! Where a response says what it used: `[serve.usage]`, compiled.

use http::HeaderName;

/// The source of each unit that has one.
#[derive(Debug, Default)]
pub struct Sources {
    pub terms: Vec<Term>,
    /// One of them is an `openai` preset.
    pub has_openai: bool,
}

/// One number that is added to a unit's usage.
#[derive(Debug)]
pub struct Term {
    pub unit: String,
    /// Its alternatives.
    pub headers: Vec<HeaderName>,
    pub fields: Vec<Path>,
    /// It counts as 0 where one of these is an object, though it has no number.
    pub parents: Vec<Path>,
}

/// The names that lead to a field of JSON.
pub type Path = Vec<String>;

/// Where a provider has its `usage`, and the terms of the input and of the output in that.
struct Preset {
    name: &'static str,
    parents: [&'static str; 2],
    input: &'static [&'static [&'static str]],
    output: &'static [&'static [&'static str]],
}

const PRESETS: [Preset; 2] = [
    Preset {
        name: "openai",
        parents: ["usage", "response.usage"],
        input: &[&["prompt_tokens", "input_tokens"]],
        output: &[&["completion_tokens", "output_tokens"]],
    },
    Preset {
        name: "anthropic",
        parents: ["usage", "message.usage"],
        input: &[
            &["input_tokens"],
            &["cache_creation_input_tokens"],
            &["cache_read_input_tokens"],
        ],
        output: &[&["output_tokens"]],
    },
];

const MAX_TERMS: usize = 64;

impl Sources {
    /// `texts` are the terms of `unit`, as a policy has them.
    pub fn add(&mut self, unit: &str, texts: &[String]) -> Result<(), String> {
        if texts.is_empty() {
            return Err("the list is empty: name a source, such as \"openai\"".into());
        }
        for text in texts.iter().map(|it| it.trim()) {
            match preset(unit, text) {
                Some(terms) => {
                    self.terms.extend(terms);
                    self.has_openai |= text.starts_with("openai");
                }
                None => self.terms.push(term(unit, text)?),
            }
        }
        if self.terms.len() > MAX_TERMS {
            return Err(format!(
                "all units together can have at most {MAX_TERMS} terms"
            ));
        }
        Ok(())
    }

    pub fn reads_bodies(&self) -> bool {
        self.terms.iter().any(|term| !term.fields.is_empty())
    }
}

fn preset(unit: &str, text: &str) -> Option<Vec<Term>> {
    let preset = PRESETS.iter().find(|it| text.starts_with(it.name))?;
    let terms = match &text[preset.name.len()..] {
        "" => [preset.input, preset.output].concat(),
        ".input" => preset.input.to_vec(),
        ".output" => preset.output.to_vec(),
        _ => return None,
    };
    let term = |names: &[&str]| {
        let under = |parent: &str| {
            names
                .iter()
                .map(|name| path(&format!("{parent}.{name}")))
                .collect::<Vec<_>>()
        };
        Term {
            unit: unit.into(),
            headers: Vec::new(),
            fields: preset.parents.map(under).concat(),
            parents: preset.parents.map(path).into(),
        }
    };
    Some(terms.into_iter().map(term).collect())
}

fn term(unit: &str, text: &str) -> Result<Term, String> {
    let mut term = Term {
        unit: unit.into(),
        headers: Vec::new(),
        fields: Vec::new(),
        parents: Vec::new(),
    };
    for place in text.split('|').map(str::trim) {
        let unreadable = || {
            format!(
                "cannot read {place:?}: write header.NAME, body.PATH, or by itself one of the presets openai and anthropic, with .input or .output if wanted"
            )
        };
        let is_name = |name: &str| !name.is_empty() && !name.contains([' ', '+', ',', '[']);
        match place.split_once('.') {
            Some(("header", name)) => term.headers.push(name.parse().map_err(|_| unreadable())?),
            Some(("body", field)) if field.split('.').all(is_name) => term.fields.push(path(field)),
            _ => return Err(unreadable()),
        }
    }
    Ok(term)
}

fn path(text: &str) -> Path {
    text.split('.').map(Into::into).collect()
}
