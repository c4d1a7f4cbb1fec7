//! `dmabuf-shim enable` and `disable`, always under a scratch root.

use shim_tests::*;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::Stdio;

const ENTRY: &str = "/usr/local/lib/dmabuf-shim-enabled/libdmabuf_shim.so";
const LIST: &str = "/etc/ld.so.preload";

struct Image(Launch, PathBuf);

impl Image {
    fn new() -> Self {
        let image = Self(Launch::bare(), product("dmabuf-shim"));
        fs::create_dir_all(image.path("/etc")).unwrap();
        image
    }

    fn path(&self, within: &str) -> PathBuf {
        self.0.path(&format!("my image{within}"))
    }

    fn run(&self, arguments: &[&str]) -> Finished {
        self.0.run(&self.1, &[arguments, &["--root", "my image"]].concat())
    }

    fn list(&self) -> Option<String> {
        fs::read_to_string(self.path(LIST)).ok()
    }

    #[track_caller]
    fn assert_refuses(&self, arguments: &[&str], phrase: &str) {
        let before = self.list();
        let finished = self.run(arguments);
        assert!(!finished.status.success() && finished.stderr.contains(phrase), "{finished:?}");
        assert_eq!((self.list(), self.path(ENTRY).exists()), (before, false));
    }
}

#[test]
fn both_can_be_repeated_and_leave_nothing_behind() {
    let image = Image::new();
    for _ in 0..2 {
        image.run(&["enable"]).ok();
        assert_eq!(image.list(), Some(format!("{ENTRY}\n")));
        assert!(fs::read(image.path(ENTRY)).unwrap() == fs::read(product(SHIM)).unwrap());
    }
    for file in [ENTRY, LIST] {
        assert_eq!(fs::metadata(image.path(file)).unwrap().permissions().mode() & 0o777, 0o644);
    }
    for _ in 0..2 {
        image.run(&["disable"]).ok();
        assert_eq!(
            ["/etc", "/usr/local/lib"]
                .map(|folder| fs::read_dir(image.path(folder)).unwrap().count()),
            [0, 0]
        );
    }
}

#[test]
fn other_entries_and_comments_are_kept() {
    let image = Image::new();
    fs::write(image.path(LIST), "# ours\r\n\n/a.so:/old/libdmabuf_shim.so  /b.so # why\n/c.so")
        .unwrap();
    image.run(&["enable"]).ok();
    let others = "# ours\r\n\n/a.so /b.so # why\n/c.so\n";
    assert_eq!(image.list(), Some(format!("{others}{ENTRY}\n")));
    image.run(&["disable"]).ok();
    assert_eq!(image.list().as_deref(), Some(others));
}

#[test]
fn each_obstacle_is_explained_and_changes_nothing() {
    let mut image = Image::new();
    image.assert_refuses(&["enable", "--under", "/opt/my tools"], "no space, colon");

    fs::write(image.path(LIST), "/a.so\n").unwrap();
    fs::set_permissions(image.path(LIST), Permissions::from_mode(0o444)).unwrap();
    image.assert_refuses(&["enable"], "is read-only");

    fs::remove_file(image.path(LIST)).unwrap();
    fs::write(image.0.path("outside"), "").unwrap();
    symlink(image.0.path("outside"), image.path(LIST)).unwrap();
    image.assert_refuses(&["enable"], "out of");

    fs::remove_file(image.path(LIST)).unwrap();
    image.1 = image.0.command_beside_planted_shim();
    fs::write(image.0.path(SHIM), "not a library").unwrap();
    image.assert_refuses(&["enable"], "does not load");
}

impl Image {
    /// Asserts that the list names one file at most, and that it is the library.
    #[track_caller]
    fn assert_is_sound(&self) {
        let list = self.list().unwrap_or_default();
        assert!(list.lines().count() <= 1, "{list}");
        for entry in list.lines() {
            let copy = fs::read(self.path(entry)).unwrap_or_else(|_| panic!("{entry} is no file"));
            assert!(copy == fs::read(product(SHIM)).unwrap());
        }
    }
}

#[test]
fn another_name_for_the_same_folder_keeps_the_library() {
    let image = Image::new();
    fs::create_dir_all(image.path("/usr/lib")).unwrap();
    symlink("usr/lib", image.path("/lib")).unwrap();
    for under in ["/usr/lib", "/lib", "/usr//lib", "/usr/./lib/.", "//lib/", " /usr/lib\r"] {
        image.run(&["enable", "--under", under]).ok();
        image.assert_is_sound();
    }
    assert_eq!(image.list().unwrap(), "/usr/lib/dmabuf-shim-enabled/libdmabuf_shim.so\n");
    image.run(&["enable", "--under", "/opt"]).ok();
    assert_eq!(fs::read_dir(image.path("/usr/lib")).unwrap().count(), 0);
}

#[test]
fn commands_that_run_at_once_never_leave_an_entry_that_names_no_file() {
    let image = Image::new();
    let commands: [&[&str]; 4] =
        [&["enable"], &["enable", "--under", "/opt"], &["disable"], &["enable"]];
    for _ in 0..20 {
        let start = |arguments: &[&str]| {
            let mut command = image.0.command(&image.1);
            command.args(arguments).args(["--root", "my image"]);
            command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
        };
        for child in commands.map(start) {
            let ended = child.wait_with_output().unwrap();
            assert!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr));
        }
        image.assert_is_sound();
    }
}

#[test]
fn a_folder_that_not_every_user_can_enter_is_refused() {
    let image = Image::new();
    fs::create_dir_all(image.path("/root/lib")).unwrap();
    fs::set_permissions(image.path("/root"), Permissions::from_mode(0o700)).unwrap();
    symlink("root/lib", image.path("/into")).unwrap();
    symlink("../etc", image.path("/root/out")).unwrap();
    for under in ["/root", "/root/lib/new", "/into", "/root/out"] {
        image.assert_refuses(&["enable", "--under", under], "not every user can enter");
    }
}

#[test]
fn bytes_that_are_not_utf_8_are_kept() {
    let image = Image::new();
    let others = b"# caf\xe9\n/opt/caf\xe9.so\n";
    fs::write(image.path(LIST), others).unwrap();
    image.run(&["enable"]).ok();
    assert_eq!(fs::read(image.path(LIST)).unwrap(), [others, ENTRY.as_bytes(), b"\n"].concat());
    image.run(&["disable"]).ok();
    assert_eq!(fs::read(image.path(LIST)).unwrap(), others);
}
