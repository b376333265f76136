//! The shape of the source: modules use only those listed below them, and no files import each other in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// The folders whose files may form no circle, and whose `mod.rs` lists them in order, as `lib.rs` does.
const FOLDERS: [&str; 4] = ["config", "engine", "store", "task"];

/// The path of a module or an item from the crate's root, such as `["task", "head"]`.
type Name = Vec<String>;

#[derive(Default)]
struct Module {
    /// In the order of their `mod` lines.
    children: Vec<String>,
    /// What each name in its `use` lines stands for.
    names: BTreeMap<String, Name>,
    /// The paths that its code depends on.
    uses: Vec<Name>,
}

type Modules = BTreeMap<Name, Module>;

fn child_of(parent: &[String], child: &str) -> Name {
    [parent, &[child.to_owned()]].concat()
}

/// The code of a module, without its comments and its tests.
fn code_of(name: &[String]) -> String {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let base = src.join(name.join("/"));
    let files = [
        base.join("lib.rs"),
        base.join("mod.rs"),
        base.with_extension("rs"),
    ];
    let Some(file) = files.iter().find(|file| file.is_file()) else {
        panic!("the module {name:?} has no file");
    };
    let text = std::fs::read_to_string(file).unwrap();
    let mut lines = text.lines().filter(|line| !line.trim().starts_with("//"));
    let mut code = String::new();
    while let Some(line) = lines.next() {
        if line != "#[cfg(test)]" {
            code.extend([line, "\n"]);
        } else if lines.next().is_some_and(|item| item.ends_with('{')) {
            lines.find(|line| line.starts_with('}'));
        }
    }
    code
}

/// Takes one path off `text`, and adds it to `paths`. One with braces adds several.
fn read_paths(text: &mut &str, mut path: Name, paths: &mut Vec<Name>) {
    loop {
        if let Some(rest) = text.strip_prefix('{') {
            *text = rest.trim_start();
            while !text.starts_with('}') {
                read_paths(text, path.clone(), paths);
                // This also skips `*` and `as Name`.
                *text = text[text.find([',', '}']).unwrap()..]
                    .trim_start_matches(',')
                    .trim_start();
            }
            *text = &text[1..];
            return;
        }
        let rest = text.trim_start_matches(|c: char| c.is_alphanumeric() || c == '_');
        match &text[..text.len() - rest.len()] {
            "crate" => path.clear(),
            "super" => _ = path.pop(),
            "self" | "" => {}
            word => path.push(word.to_owned()),
        }
        *text = rest.strip_prefix("::").unwrap_or(rest);
        if !rest.starts_with("::") {
            return paths.push(path);
        }
    }
}

fn read_module(name: Name, modules: &mut Modules) {
    let (code, mut module) = (code_of(&name), Module::default());
    for line in code.lines() {
        if let [.., "mod", child] = line.split(' ').collect::<Vec<_>>()[..]
            && let Some(child) = child.strip_suffix(';')
        {
            module.children.push(child.to_owned());
            read_module(child_of(&name, child), modules);
        }
    }
    let starts = ["crate::", "super::", "self::"].map(|start| code.match_indices(start));
    for (at, _) in starts.into_iter().flatten() {
        let line = code[..at].rsplit('\n').next().unwrap();
        if line.ends_with("::") {
            continue;
        }
        let mut paths = Vec::new();
        read_paths(&mut &code[at..], name.clone(), &mut paths);
        if line.ends_with("use ") {
            let named = paths
                .iter()
                .filter_map(|path| Some((path.last()?.clone(), path.clone())));
            module.names.extend(named);
        }
        module.uses.extend(paths);
    }
    // The root's re-exports have no `crate::` before them.
    for line in code.lines().filter(|_| name.is_empty()) {
        let mut paths = Vec::new();
        if let Some(mut text) = line.strip_prefix("pub use ") {
            read_paths(&mut text, Name::new(), &mut paths);
        }
        module.names.extend(
            paths
                .into_iter()
                .map(|path| (path[path.len() - 1].clone(), path)),
        );
    }
    modules.insert(name, module);
}

/// The module that defines what `path` names, behind any re-exports.
fn home_of(path: &[String], modules: &Modules) -> Name {
    let mut home = Name::new();
    for (index, word) in path.iter().enumerate() {
        let module = &modules[&home];
        if module.children.contains(word) {
            home.push(word.clone());
        } else if let Some(original) = module.names.get(word) {
            return home_of(&[original, &path[index + 1..]].concat(), modules);
        } else {
            break;
        }
    }
    home
}

fn is_in_folders(name: &[String]) -> bool {
    name.first()
        .is_some_and(|top| FOLDERS.contains(&top.as_str()))
}

/// Whether the list of modules that has both `user` and `used` has `used` first.
fn is_against_order(user: &[String], used: &[String], modules: &Modules) -> bool {
    let Some(depth) = user.iter().zip(used).position(|(a, b)| a != b) else {
        return false;
    };
    let list = &modules[&user[..depth]].children;
    let place = |name: &[String]| list.iter().position(|child| *child == name[depth]);
    (depth == 0 || (depth == 1 && is_in_folders(user))) && place(used) < place(user)
}

#[test]
fn imports_go_down_and_form_no_circle() {
    let mut modules = Modules::new();
    read_module(Name::new(), &mut modules);
    let mut imports = BTreeSet::new();
    for (name, module) in &modules {
        let homes = module.uses.iter().map(|path| home_of(path, &modules));
        imports.extend(homes.filter(|home| home != name).map(|home| (name, home)));
    }
    assert!(
        imports.len() > 1000,
        "only {} imports were found",
        imports.len()
    );
    let show = |(user, used): &(&Name, Name)| format!("{} uses {}", user.join("/"), used.join("/"));

    let upward = imports
        .iter()
        .filter(|(user, used)| is_against_order(user, used, &modules));
    let upward: Vec<_> = upward.map(show).collect();

    // An import is on no circle if nothing imports its user, or if what it uses imports nothing. Taking those away
    // again and again leaves only the circles, and the imports that lead from one circle to another.
    imports.retain(|(user, used)| is_in_folders(user) && is_in_folders(used));
    loop {
        let users: BTreeSet<Name> = imports.iter().map(|(user, _)| Name::clone(user)).collect();
        let imported: BTreeSet<Name> = imports.iter().map(|(_, used)| used.clone()).collect();
        let count = imports.len();
        imports.retain(|(user, used)| imported.contains(*user) && users.contains(used));
        if imports.len() == count {
            break;
        }
    }
    let circles: Vec<_> = imports.iter().map(show).collect();
    assert!(
        upward.is_empty() && circles.is_empty(),
        "against the order of the `mod` lines: {upward:#?}\nin a circle: {circles:#?}"
    );
}

/// A route that made a body in any other way would go round the budgets.
#[test]
fn routes_send_only_what_a_budget_has_counted() {
    // Only the operator's settings can make these responses large.
    let of_fixed_size = ["card", "routes/health", "routes/metrics"];
    // These send what the engine has counted.
    let downloads = ["routes/download", "routes/overview/artifact"];
    let rules: [(&str, &[&str]); 4] = [
        ("reply::whole(", &of_fixed_size),
        ("reply::streamed(", &downloads),
        ("Body::new(", &["reply", "grpc/messages", "grpc/deadline"]),
        ("Incoming", &["", "body", "browser", "cors"]),
    ];
    let mut modules = Modules::new();
    read_module(Vec::new(), &mut modules);
    for (words, allowed) in rules {
        let in_api = modules
            .keys()
            .filter(|name| name.first().is_some_and(|top| top == "api"));
        let users = in_api.filter(|name| code_of(name).contains(words));
        let mut strays = Vec::from_iter(users.map(|name| name[1..].join("/")));
        assert!(!strays.is_empty(), "nothing uses `{words}` any more");
        strays.retain(|name| !allowed.contains(&name.as_str()));
        assert!(
            strays.is_empty(),
            "{strays:?} use `{words}`; see api/body.rs and api/compose.rs"
        );
    }
}
