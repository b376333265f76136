//! What a command may reach: `--sandbox`, `--allow-read`, `--allow-write` and `--memory-limit`.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::homes;
use super::options::Key;
use super::resolver::{Resolver, on_or_off};
use super::secrets::Secrets;
use crate::agent::process::os::{self, Confinement, Sandbox, real_path};

/// What programs need to load and run. Landlock itself keeps other processes' memory, environment and files in /proc shut.
const SYSTEM_PATHS: &[&str] = &[
    "/bin",
    "/etc",
    // This is often a link to a file in /run.
    "/etc/resolv.conf",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix/store",
    "/opt",
    "/proc",
    "/sbin",
    "/sys",
    "/usr",
];
/// Terminals and graphics cards, which are open to a group and not to everyone.
const GROUP_DEVICES: &[&str] = &["/dev/dri", "/dev/kfd", "/dev/pts"];
/// These are shut unless an option opens them. Through a disk's device, root could read every file.
const SHUT_PATHS: &[&str] = &[
    "/dev",
    "/var/run/secrets/azure/tokens",
    "/var/run/secrets/eks.amazonaws.com",
    "/var/run/secrets/kubernetes.io",
];
/// What belongs to a program at `PREFIX/bin/NAME`, such as the Python of a virtual environment.
const BESIDE_BIN: &[&str] = &["lib", "lib64", "pyvenv.cfg"];

/// The sandbox in force. `names_callers` means that the server promises to keep its callers apart.
pub fn level(resolver: &mut Resolver<'_>, is_shared: bool, names_callers: bool) -> Sandbox {
    let parse = |text: &str| match (&*text.to_ascii_lowercase(), on_or_off(text)) {
        ("basic", _) => Ok(Sandbox::Basic),
        ("strict", _) | (_, Some(true)) => Ok(Sandbox::Strict),
        (_, Some(false)) => Ok(Sandbox::Off),
        _ => Err("use basic, strict or off"),
    };
    let given = resolver.value(Key::Sandbox, parse);
    let mut sandbox = given.unwrap_or(if is_shared {
        Sandbox::Basic
    } else {
        Sandbox::Off
    });
    let mut gaps = Vec::new();
    match os::check_sandbox(sandbox) {
        Ok(of_this_kernel) => gaps = of_this_kernel,
        Err(cause) if given.is_some() || names_callers => resolver.fault(
            Key::Sandbox,
            format!("{cause}; with --sandbox=off, agents run with all the server's rights"),
        ),
        Err(cause) => {
            resolver.warn(format!(
                "agents run with no sandbox, and can read the server's files and each other's: {cause}"
            ));
            sandbox = Sandbox::Off;
        }
    }
    resolver.show(Key::Sandbox, sandbox.name());
    for gap in gaps {
        resolver.comment(Key::Sandbox, gap);
        resolver.warn(gap.to_owned());
    }
    sandbox
}

/// What a command consists of.
pub struct Belongings {
    /// The program, its interpreter, and the files that its arguments name.
    pub files: Vec<PathBuf>,
    /// The folder that the command was written for.
    pub folder: PathBuf,
    /// The value of `--work-dir`, if that is a path.
    pub work_dir: Option<PathBuf>,
    /// Its callers choose what it runs, so the logins of the server's user are none of its own.
    pub hides_credentials: bool,
}

pub fn confinement(
    resolver: &mut Resolver<'_>,
    sandbox: Sandbox,
    secrets: &Secrets,
    own: Belongings,
) -> Confinement {
    let mut confinement = Confinement {
        sandbox,
        readable: allowed_paths(resolver, Key::AllowRead),
        writable: allowed_paths(resolver, Key::AllowWrite),
        ..Confinement::default()
    };
    if resolver.is_given(Key::MemoryLimit) {
        confinement.memory_limit = Some(resolver.size(Key::MemoryLimit));
        resolver.or_fault(Key::MemoryLimit, os::check_memory_limit());
    }
    if sandbox == Sandbox::Off {
        return confinement;
    }
    if secrets.has_password_in_arguments {
        let problem = "the agent could read the store's password in the server's command line; give it in A2AD_STORE";
        resolver.fault(Key::Sandbox, problem);
    }
    if secrets.has_header_in_arguments {
        let problem = "a sandboxed agent could read this header in the server's command line; give it in the --config file";
        resolver.fault(Key::RemoteHeader, problem);
    }

    let is_opened = |path: &PathBuf| confinement.opener_of(path).is_some();
    let shut = SHUT_PATHS.iter().map(PathBuf::from);
    let mut hidden = Vec::from_iter(shut.filter(|path| path.exists() && !is_opened(path)));
    if own.hides_credentials && sandbox == Sandbox::Basic {
        hidden.extend(homes::credentials(&confinement));
    }
    confinement.secrets = [secrets.paths(), hidden].concat();
    confinement.private.push(os::task_folders());

    confinement.writable.extend(usual_devices());
    confinement.readable.extend(own.work_dir.clone());
    if sandbox == Sandbox::Strict {
        let system = SYSTEM_PATHS.iter().map(PathBuf::from);
        let files = own.files.into_iter().flat_map(with_its_libraries);
        confinement.readable.extend(system.chain(files));
    } else {
        let beside_files = own.files.iter().filter_map(|file| file.parent());
        confinement.listed = beside_files.map(PathBuf::from).collect();
        confinement.listed.push(own.folder.clone());
        confinement.listed.extend(own.work_dir);
        // The way from the root to these may lead through a folder that this user cannot list.
        let known = std::env::home_dir().into_iter().chain([own.folder]);
        let roots = [PathBuf::from("/")].into_iter();
        confinement
            .readable
            .extend(roots.chain(known).chain(own.files));
    }
    let hidden = secrets
        .files
        .iter()
        .map(|(path, what)| (path, what.as_str()));
    let parent = os::task_folders_parent().to_owned();
    let task_folders = (&parent, "the other tasks' folders");
    for (path, what) in hidden.chain([task_folders]) {
        check_overlap(resolver, &confinement, path, what);
    }
    for path in &secrets.records {
        warn_if_split(
            resolver,
            &confinement,
            path,
            "the server's log or config file",
        );
    }
    describe(resolver, sandbox, secrets);
    confinement
}

/// For something hidden that may lie in a folder which the agent is allowed.
pub fn check_overlap(
    resolver: &mut Resolver<'_>,
    confinement: &Confinement,
    hidden: &Path,
    what: &str,
) {
    if confinement.sandbox == Sandbox::Strict
        && let Some(folder) = confinement.opener_of(hidden)
    {
        let (hidden, folder) = (hidden.display(), folder.display());
        let problem = format!(
            "the agent could read {what}, {hidden}, because it may read {folder}; move the one out of the other"
        );
        return resolver.fault(Key::Sandbox, problem);
    }
    warn_if_split(resolver, confinement, hidden, what);
}

fn warn_if_split(
    resolver: &mut Resolver<'_>,
    confinement: &Confinement,
    hidden: &Path,
    what: &str,
) {
    let holds_it = |folder: &&PathBuf| real_path(hidden).starts_with(folder);
    if let Some(folder) = confinement.writable.iter().find(holds_it) {
        resolver.warn(format!(
            "--allow-write {} holds {what}, {}, so the agent can change the folder's other entries but cannot add one; \
             move the one out of the other",
            folder.display(),
            hidden.display(),
        ));
    }
}

/// Says in `a2ad check --full` what is in force.
fn describe(resolver: &mut Resolver<'_>, sandbox: Sandbox, secrets: &Secrets) {
    let reads = match sandbox {
        Sandbox::Strict => "the system's files, its own and --allow-read",
        _ => "what the server's user can, but for other tasks' and contexts' folders",
    };
    resolver.comment(
        Key::Sandbox,
        &format!("Landlock lets the agent read {reads}"),
    );
    let writes = "it writes to its own folders, $TMPDIR, the usual devices and --allow-write";
    resolver.comment(Key::Sandbox, writes);
    let files = secrets.files.iter().map(|(path, _)| path);
    for path in files.chain(&secrets.records) {
        let name = path.file_name().unwrap_or_default();
        resolver.comment(Key::Sandbox, &format!("hidden: {name:?}"));
    }
}

/// The devices that any program may use.
pub fn usual_devices() -> Vec<PathBuf> {
    const FOR_EVERYONE: u32 = 0o006;
    let is_open = |entry: &fs::DirEntry| {
        entry.metadata().is_ok_and(|device| {
            device.file_type().is_char_device() && device.mode() & FOR_EVERYONE == FOR_EVERYONE
        })
    };
    let entries = fs::read_dir("/dev").into_iter().flatten().flatten();
    let mut devices: Vec<_> = entries.filter(is_open).map(|entry| entry.path()).collect();
    devices.extend(GROUP_DEVICES.iter().map(PathBuf::from));
    devices
}

fn allowed_paths(resolver: &mut Resolver<'_>, key: Key) -> Vec<PathBuf> {
    let base = resolver.folder_of(key).unwrap_or_default();
    resolver.list(key, |text| match base.join(text).canonicalize() {
        Ok(path) if !text.is_empty() => Ok(path),
        _ => Err("name a file or a folder that exists"),
    })
}

fn with_its_libraries(file: PathBuf) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for place in [file.canonicalize().unwrap_or_default(), file] {
        if let Some(bin) = place.parent().filter(|folder| folder.ends_with("bin")) {
            paths.extend(BESIDE_BIN.iter().map(|name| bin.with_file_name(name)));
        }
        paths.push(place);
    }
    paths.retain(|path| path.exists());
    paths
}
