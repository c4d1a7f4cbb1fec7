//! Where a trace goes.
//!
//! Each process opens the path anew for each line, since a program may close any descriptor. So
//! the path must mean the same everywhere, and one such as `/dev/fd/63` does not: in a worker it
//! may be the program's own data file.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{self, Path, PathBuf};
use std::{fmt, fs, io};

/// The kernel follows at most this many symbolic links in one path.
const MOST_LINKS: u32 = 40;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    /// Standard output or error, which is written without being opened.
    Stream(i32),
    /// A file's path, made absolute because the program may change directory.
    File(PathBuf),
}

impl Destination {
    pub fn of(path: &Path) -> io::Result<Self> {
        let path = path::absolute(path)?;
        let Some(place) = place_in_proc(&path) else { return Ok(Self::File(path)) };
        match place.to_str().unwrap_or_default().replace("thread-self", "self").as_str() {
            "/proc/self/fd/1" => Ok(Self::Stream(1)),
            "/proc/self/fd/2" => Ok(Self::Stream(2)),
            _ => Err(io::Error::other(
                "it leads through /proc, and so can mean another file in each process. \
                 Name a file, a FIFO, /dev/stdout or /dev/stderr",
            )),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Stream(fd) => write!(f, "/dev/fd/{fd}"),
            Self::File(path) => path.as_os_str().as_encoded_bytes().escape_ascii().fmt(f),
        }
    }
}

/// Puts this host's name in place of `%h`, and this process's id in place of `%p`.
pub fn expand(path: &Path) -> PathBuf {
    let mut expanded = Vec::new();
    let mut rest = path.as_os_str().as_bytes();
    loop {
        rest = match rest {
            [b'%', b'h', rest @ ..] => {
                expanded.extend(crate::host_name().replace('/', "_").bytes());
                rest
            }
            [b'%', b'p', rest @ ..] => {
                expanded.extend(std::process::id().to_string().bytes());
                rest
            }
            [byte, rest @ ..] => {
                expanded.push(*byte);
                rest
            }
            [] => return OsString::from_vec(expanded).into(),
        };
    }
}

/// Follows the path's links, and returns what it has become if it ever enters `/proc`.
fn place_in_proc(path: &Path) -> Option<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MOST_LINKS {
        path = match follow_first_link(&path) {
            Step::InProc(place) => return Some(place),
            Step::Followed(next) => next,
            Step::NoLink => break,
        };
    }
    None
}

enum Step {
    InProc(PathBuf),
    Followed(PathBuf),
    NoLink,
}

fn follow_first_link(path: &Path) -> Step {
    let mut walked = PathBuf::new();
    let mut rest = path.components();
    while let Some(component) = rest.next() {
        if component == path::Component::ParentDir {
            walked.pop();
            continue;
        }
        walked.push(component);
        if walked == Path::new("/proc") {
            return Step::InProc(walked.iter().chain(rest.as_path()).collect());
        }
        if let Ok(target) = fs::read_link(&walked) {
            walked.pop();
            return Step::Followed(walked.join(target).join(rest.as_path()));
        }
    }
    Step::NoLink
}

#[test]
fn only_the_standard_streams_may_be_named_through_proc() {
    let of = |path: &str| Destination::of(path.as_ref()).ok();
    assert_eq!(
        ["/dev/stdout", "/dev/fd/2", "/proc/self/fd/1"].map(of),
        [1, 2, 1].map(|fd| Some(Destination::Stream(fd)))
    );
    for path in [
        "/dev/fd/63",
        "/dev/stdin",
        "/proc/1/fd/1",
        "/proc/self/cwd/trace",
        "/usr/../dev/fd/3/trace",
    ] {
        assert_eq!(of(path), None, "{path}");
    }
    assert_eq!(of("/process/trace"), Some(Destination::File("/process/trace".into())));
}
