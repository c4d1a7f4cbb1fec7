//! Checks the project's own declarations against real C headers.

use crate::Launch;
use std::path::Path;
use std::process::Command;

/// Each claim is a constant C expression.
#[track_caller]
pub fn assert_headers_agree(
    folder: &Path,
    headers: &[&str],
    claims: impl IntoIterator<Item = String>,
) {
    let mut source: String =
        headers.iter().map(|header| format!("#include <{header}>\n")).collect();
    source
        .extend(claims.into_iter().map(|claim| format!("_Static_assert({claim}, \"{claim}\");\n")));
    let scratch = Launch::bare();
    std::fs::write(scratch.path("claims.c"), source).unwrap();
    let mut compiler = Command::new("cc");
    compiler.args(["-fsyntax-only", "-w", "-I"]).arg(folder).arg(scratch.path("claims.c"));
    let compiled = compiler.output().unwrap();
    assert!(compiled.status.success(), "{}", String::from_utf8_lossy(&compiled.stderr));
}
