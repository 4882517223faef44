//! A crate's files, and which file defines each thing that another names. Test modules and re-exports name nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use super::{Imports, tokens};

/// The parts of a path such as `super::store::Entry`.
type Segments = Vec<String>;

pub(super) struct Source {
    /// By the module's path from the crate's root.
    files: BTreeMap<Segments, File>,
}

#[derive(Default)]
struct File {
    name: String,
    /// The modules that it declares, in order.
    children: Vec<String>,
    /// What each name that a `use` brings in stands for.
    aliases: BTreeMap<String, Segments>,
    paths: Vec<Segments>,
}

impl Source {
    pub(super) fn read(src: &Path) -> Self {
        let mut files = BTreeMap::new();
        let mut unread = vec![Segments::new()];
        while let Some(module) = unread.pop() {
            let stem = if module.is_empty() { "lib".to_owned() } else { module.join("/") };
            let names = [format!("{stem}.rs"), format!("{stem}/mod.rs")];
            let name = names.into_iter().find(|name| src.join(name).exists()).expect(&stem);
            let code = fs::read_to_string(src.join(&name)).unwrap();
            let file = File::parse(name, &code);
            for child in &file.children {
                unread.push(joined(&module, child));
            }
            files.insert(module, file);
        }
        Self { files }
    }

    pub(super) fn top_level_modules(&self) -> &[String] {
        &self.files[&Segments::new()].children
    }

    pub(super) fn imports(&self) -> Imports {
        let mut imports = Imports::new();
        for (module, file) in &self.files {
            let homes = file.paths.iter().filter_map(|path| self.home(module, path));
            let others: BTreeSet<_> = homes.filter(|home| **home != file.name).cloned().collect();
            imports.insert(file.name.clone(), others);
        }
        imports
    }

    /// The file that defines what `path` names in `module`. `None` for a module, or for an item of another crate.
    fn home(&self, module: &[String], path: &[String]) -> Option<&String> {
        let (first, rest) = path.split_first()?;
        let file = &self.files[module];
        match first.as_str() {
            "crate" => self.home(&[], rest),
            "super" => self.home(&module[..module.len() - 1], rest),
            "self" => self.home(module, rest),
            // A function may have the name of the module that it is in.
            _ if file.children.contains(first) && !rest.is_empty() => self.home(&joined(module, first), rest),
            _ => match file.aliases.get(first) {
                Some(target) if self.is_in_crate(module, &target[0]) => self.home(module, &[target, rest].concat()),
                Some(_) => None,
                None if file.children.contains(first) => None,
                None => Some(&file.name),
            },
        }
    }

    fn is_in_crate(&self, module: &[String], first: &String) -> bool {
        ["crate", "super", "self"].contains(&first.as_str()) || self.files[module].children.contains(first)
    }
}

impl File {
    fn parse(name: String, code: &str) -> Self {
        let mut file = Self { name, ..Self::default() };
        let tokens = tokens::split(code);
        let mut rest = &tokens[..];
        loop {
            rest = match rest {
                [] => return file,
                ["#", "[", "cfg", "(", "test", ")", "]", after @ ..] => after_item(after),
                ["mod", child, ";", after @ ..] => {
                    file.children.push((*child).to_owned());
                    after
                }
                ["pub", "use", after @ ..] | ["pub", "(", _, ")", "use", after @ ..] => {
                    file.read_use(Segments::new(), after, Use::ReExport)
                }
                ["use", first, ..] if tokens::is_word(first) => file.read_use(Segments::new(), &rest[1..], Use::Import),
                [first, "::", ..] if tokens::is_word(first) => {
                    let mut path = Segments::new();
                    let after = read_path(&mut path, rest);
                    file.paths.push(path);
                    after
                }
                [_, after @ ..] => after,
            };
        }
    }

    /// Reads one branch of a `use`, below `path`, and returns the tokens after it.
    fn read_use<'a>(&mut self, mut path: Segments, tokens: &'a [&'a str], kind: Use) -> &'a [&'a str] {
        let mut rest = read_path(&mut path, tokens);
        if let ["{", inside @ ..] = rest {
            rest = inside;
            while rest[0] != "}" {
                rest = self.read_use(path.clone(), rest, kind);
                rest = rest.strip_prefix(&[","]).unwrap_or(rest);
            }
            return &rest[1..];
        }
        path.pop_if(|last| last == "self");
        let (alias, after) = match rest {
            ["as", alias, after @ ..] => ((*alias).to_owned(), after),
            ["*", ..] => panic!("{} imports with `*`, which hides what it needs", self.name),
            _ => (path.last().unwrap().clone(), rest),
        };
        if kind == Use::Import {
            self.paths.push(path.clone());
        }
        self.aliases.insert(alias, path);
        after
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    Import,
    ReExport,
}

/// Adds the words of `a::b::c` to `path`, and returns the tokens after them.
fn read_path<'a>(path: &mut Segments, mut tokens: &'a [&'a str]) -> &'a [&'a str] {
    while let [word, after @ ..] = tokens
        && tokens::is_word(word)
    {
        path.push((*word).to_owned());
        let ["::", next @ ..] = after else { return after };
        tokens = next;
    }
    tokens
}

/// The tokens after the item that `tokens` starts with.
fn after_item<'a>(tokens: &'a [&'a str]) -> &'a [&'a str] {
    let mut depth = 0;
    for (at, token) in tokens.iter().enumerate() {
        match *token {
            "{" => depth += 1,
            "}" => depth -= 1,
            _ => {}
        }
        if depth == 0 && matches!(*token, ";" | "}") {
            return &tokens[at + 1..];
        }
    }
    &[]
}

fn joined(module: &[String], child: &str) -> Segments {
    let mut path = module.to_vec();
    path.push(child.to_owned());
    path
}
