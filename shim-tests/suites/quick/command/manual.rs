//! Keeps the manual true: its commands run, and what it names exists.

use crate::layouts::Layout;
use crate::{free_port, shim};
use diagnosis::Cause;
use shim_tests::*;
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

const SUBCOMMANDS: [&str; 10] = [
    "check", "run", "enable", "disable", "status", "path", "loopback", "doctor", "replay", "report",
];
/// The options of other programs that the manual names.
const FOREIGN_OPTIONS: &str = "--cap-add --container-image --disaggregation-ib-device --disaggregation-mode \
    --disaggregation-transfer-backend --enable-memory-saver --enable-module-deepbind --exclude --exclusive \
    --find-links --gpus-per-node --host --kill-on-bad-exit --kv-transfer-config --mem-fraction-static \
    --model-path --no-index --ntasks-per-node --peer --strip-components --test --ulimit --vendor";

fn read(page: impl AsRef<Path>) -> String {
    fs::read_to_string(top().join(page)).unwrap()
}

fn pages() -> Vec<PathBuf> {
    let entries =
        |folder| fs::read_dir(top().join(folder)).unwrap().map(|entry| entry.unwrap().path());
    let examples = entries("examples").map(|folder| folder.join("README.md"));
    let files = entries("").chain(entries("docs")).chain(entries("examples")).chain(examples);
    let files = files.chain(entries("shim-tests"));
    files.filter(|path| path.extension().is_some_and(|end| end == "md") && path.exists()).collect()
}

/// The words of the text that start like this.
fn words<'a>(text: &'a str, start: &str) -> BTreeSet<&'a str> {
    let words = text
        .split(|character: char| !character.is_ascii_alphanumeric() && !"-_".contains(character));
    words
        .filter(|word| {
            word.strip_prefix(start).is_some_and(|rest| rest.starts_with(char::is_alphabetic))
        })
        .collect()
}

/// The page's fenced blocks of one language.
fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

/// The node that the manual shows. Its `python` registers GPU memory, as a server would.
fn example_node() -> Launch {
    let mut layout = Layout::with_rails(2);
    for rail in 0..2 {
        layout.nics[rail] += &format!(":mtu=4096:mbps=100:subnet={}", 2 + rail);
        let card = layout.card_of(rail);
        layout.set(format!("{card}/infiniband/mlx5_{rail}/ports/1/gid_attrs/types/1"), "RoCE v2");
        layout.set(format!("{card}/infiniband/mlx5_{rail}/ports/1/counters/link_downed"), 0);
    }
    let launch = layout.launch();
    launch.compile("register", "python", &[]);
    let path = format!("{}:/usr/bin:/bin", launch.path("").display());
    let bad_nics = &mut layout.nics;
    bad_nics[1] += ":drops=1";
    launch
        .env("PATH", path)
        .env("REAL_COMMAND", product("dmabuf-shim"))
        .env("BAD_NICS", bad_nics.join(","))
}

fn run(launch: &Launch, commands: &str) -> Finished {
    let script = format!("PORT={}; source \"$0\"; {commands}", free_port());
    let stand_ins = top().join("shim-tests/fixtures/programs/manual.sh");
    launch.run("bash", &["-ec", &script, stand_ins.to_str().unwrap()])
}

#[test]
fn the_commands_of_the_readme_and_the_walk_through_run_and_print_what_is_shown() {
    for page in ["README.md", "docs/walkthrough.md"].map(read) {
        let launch = example_node();
        let log = String::from_iter(
            blocks(&page, "sh").iter().map(|block| run(&launch, block).ok().stderr),
        );
        assert!(
            log.contains("]: registered ") && log.contains(" through dma-buf, at offset 0x"),
            "{log}"
        );
    }
    let page = read("docs/walkthrough.md");
    let [session] = blocks(&page, "console")[..] else { panic!("the page shows one session") };
    let (command, shown) = session.strip_prefix("$ ").unwrap().split_once('\n').unwrap();
    let printed = run(&example_node().env("BAD_RANK", "2"), command).stdout;
    assert!(printed == shown, "`{command}` now prints:\n{printed}");
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |line: &str| {
        let heading = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase();
        Some(
            heading
                .replace(' ', "-")
                .replace(|each: char| !each.is_alphanumeric() && !"-_".contains(each), ""),
        )
    };
    for page in pages() {
        for link in read(&page).split("](").skip(1).map(|rest| rest.split(')').next().unwrap()) {
            let (file, fragment) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading =
                || read(&target).lines().filter_map(anchor).any(|each| each == fragment);
            assert!(
                target.exists() && (fragment.is_empty() || has_heading()),
                "{page:?} links to {link}"
            );
        }
    }
}

#[test]
fn every_path_and_make_target_that_the_manual_names_exists() {
    let folders =
        ["src/", "crates/", "docs/", "examples/", "scripts/", "shim-tests/", ".cargo/", ".ci/"];
    let makefiles = ["Makefile", "shim-tests/suites/suites.mk"].map(read).join("\n");
    // The changelog tells of earlier releases.
    for page in pages().into_iter().filter(|page| !page.ends_with("CHANGELOG.md")) {
        let text = read(&page);
        for word in text.split(|each: char| each.is_whitespace() || "`()[],".contains(each)) {
            let is_path = folders.iter().any(|folder| word.starts_with(folder));
            let path = word.split('#').next().unwrap().trim_end_matches('.');
            assert!(!is_path || top().join(path).exists(), "{page:?} names {path}");
        }
        let after_make =
            text.split("`make ").skip(1).filter_map(|rest| rest.split(['`', ' ']).next());
        for target in after_make.chain(words(&text, "test-")).chain(words(&text, "bench-")) {
            assert!(
                makefiles.contains(&format!("\n{target}:")),
                "{page:?} names the target {target}"
            );
        }
    }
}

#[test]
fn every_option_that_the_manual_names_exists() {
    let helps = SUBCOMMANDS.map(|name| shim(&Launch::bare(), &[name, "--help"]).ok().stdout);
    let declared = |help: &str| {
        String::from_iter(help.lines().filter(|line| line.trim_start().starts_with('-')))
    };
    let helps = helps.map(|help| declared(&help));
    let manual = String::from_iter(pages().iter().map(read));
    let known = helps.join(" ") + " " + FOREIGN_OPTIONS;
    let named = words(&manual, "--");
    let known = words(&known, "--");
    assert_eq!(Vec::from_iter(named.difference(&known)), [&""; 0]);

    for (name, help) in SUBCOMMANDS.iter().zip(&helps) {
        for usage in manual.split(&format!("dmabuf-shim {name} ")).skip(1) {
            let own_part = usage.split(['\n', '`']).next().unwrap().split("-- ").next().unwrap();
            assert!(words(own_part, "--").is_subset(&words(help, "--")), "{name} {own_part}");
        }
    }
}

#[test]
fn the_manual_names_every_variable_and_cause_and_no_other() {
    let manual = String::from_iter(pages().iter().map(read));
    let source = read("crates/diagnosis/src/settings.rs");
    assert_eq!(words(&manual, "DMABUF_SHIM_"), words(&source, "DMABUF_SHIM_"));

    let page = read("docs/troubleshooting.md");
    let rows = Vec::from_iter(
        page.split("## Causes").nth(1).unwrap().lines().filter(|line| line.starts_with("| `")),
    );
    assert_eq!(rows.len(), Cause::ALL.len());
    for cause in Cause::ALL {
        let start = format!("| `{}` | {} |", cause.code(), cause.explanation());
        assert!(rows.iter().any(|row| row.starts_with(&start)), "{start}");
    }
}

#[test]
fn every_guarantee_names_tests_that_exist() {
    let page = read("docs/guarantees.md");
    let rows =
        page.split("## Limits").next().unwrap().lines().filter_map(|line| line.strip_suffix("` |"));
    for name in rows.flat_map(|row| row.rsplit("| `").next().unwrap().split("`, `")) {
        let (module, test) = name.split_once("::").unwrap_or((name, ""));
        let folder = if module.contains('/') { "" } else { "quick/library/" };
        let source = read(format!("shim-tests/suites/{folder}{module}.rs"));
        assert!(test.is_empty() || source.contains(&format!("fn {test}()")), "{name}");
    }
}

#[test]
fn every_man_page_has_the_variables_and_the_exit_status() {
    let launch = Launch::bare();
    shim(&launch, &["manual", "share"]).ok();
    let source = read("crates/diagnosis/src/settings.rs");
    for name in SUBCOMMANDS.map(|name| format!("-{name}")).into_iter().chain([String::new()]) {
        let page = read(launch.path(&format!("share/man/man1/dmabuf-shim{name}.1")));
        let (before, exit_status) = page.split_once(".SH \"EXIT STATUS\"").unwrap();
        let (_, environment) = before.split_once(".SH ENVIRONMENT").unwrap();
        assert_eq!(
            words(&environment.replace("\\fB", ""), "DMABUF_SHIM_"),
            words(&source, "DMABUF_SHIM_")
        );
        assert!(exit_status.contains("The command line is wrong"));
    }
}
