//! Holds `catraca-http` to its layers: a file imports nothing from a higher one, and no files import each other in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, ensure};
use xshell::Shell;

const SOURCES: &str = "crates/http/src";
/// From the bottom. The files outside these folders lie below them all.
const LAYERS: [&str; 5] = ["policy", "plan", "request", "stages", "gate"];

/// The modules that each module imports, such as `plan::route`.
type Imports = BTreeMap<String, BTreeSet<String>>;

pub fn check(shell: &Shell) -> Result<()> {
    let mut imports = read(shell)?;
    for (module, imported) in &imports {
        for other in imported {
            ensure!(
                layer_of(other) <= layer_of(module),
                "{module} imports {other}, which is in a higher layer"
            );
        }
    }

    // What imports nothing that is left can be in no circle.
    while let Some(leaf) = imports.iter().find(|(_, imported)| imported.is_empty()) {
        let leaf = leaf.0.clone();
        imports.remove(&leaf);
        for imported in imports.values_mut() {
            imported.remove(&leaf);
        }
    }
    ensure!(
        imports.is_empty(),
        "there is a circle among these imports: {imports:?}"
    );
    Ok(())
}

fn layer_of(module: &str) -> Option<usize> {
    LAYERS
        .iter()
        .position(|layer| module.split("::").next() == Some(layer))
}

fn read(shell: &Shell) -> Result<Imports> {
    let mut texts = BTreeMap::new();
    read_folder(shell, Path::new(SOURCES), "", &mut texts)?;

    let mut imports = Imports::new();
    for (module, text) in &texts {
        let mut imported = BTreeSet::new();
        for path in text
            .lines()
            .filter_map(|line| line.strip_prefix("use crate::"))
        {
            let path = path.replace(';', "::");
            let is_in = |other: &&String| path.starts_with(&format!("{other}::"));
            let Some(file) = texts.keys().rfind(is_in) else {
                anyhow::bail!("{module} imports {path} through the crate's root: name its file");
            };
            imported.insert(file.clone());
        }
        imports.insert(module.clone(), imported);
    }
    Ok(imports)
}

fn read_folder(
    shell: &Shell,
    folder: &Path,
    prefix: &str,
    texts: &mut BTreeMap<String, String>,
) -> Result<()> {
    for path in shell.read_dir(folder)? {
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        if path.is_dir() {
            read_folder(shell, &path, &format!("{prefix}{name}::"), texts)?;
        } else {
            texts.insert(format!("{prefix}{name}"), shell.read_file(&path)?);
        }
    }
    Ok(())
}
