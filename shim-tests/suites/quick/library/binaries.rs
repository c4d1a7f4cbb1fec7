//! What the built libraries export and need.

use object::elf::DT_NEEDED;
use object::read::elf::{Dyn, ElfFile64};
use object::{Endianness, Object};
use shim_tests::*;

const EXPORTS: [&str; 9] = [
    "dlvsym",
    "ibv_close_device",
    "ibv_dereg_mr",
    "ibv_reg_dmabuf_mr",
    "ibv_reg_mr",
    "ibv_reg_mr_ex",
    "ibv_reg_mr_iova",
    "ibv_reg_mr_iova2",
    "ioctl",
];

#[test]
fn the_export_lists_are_exact() {
    for (library, extra) in [(SHIM, &[][..]), (DLSYM_SHIM, &["dlsym"])] {
        let bytes = std::fs::read(product(library)).unwrap();
        let exports = ElfFile64::<Endianness>::parse(&*bytes).unwrap().exports().unwrap();
        let mut names: Vec<_> =
            exports.iter().map(|export| str::from_utf8(export.name()).unwrap()).collect();
        names.sort();
        assert_eq!(names, [extra, &EXPORTS].concat());
    }
}

#[test]
fn only_glibc_is_needed_and_nothing_private_to_it() {
    for library in [SHIM, DLSYM_SHIM] {
        let bytes = std::fs::read(product(library)).unwrap();
        let file = ElfFile64::<Endianness>::parse(&*bytes).unwrap();
        let sections = file.elf_section_table();
        let endian = file.endian();
        let (dynamic, strings) = sections.dynamic(endian, &*bytes).unwrap().unwrap();
        let strings = sections.strings(endian, &*bytes, strings).unwrap();
        let needed = dynamic.iter().filter(|entry| entry.tag32(endian) == Some(DT_NEEDED));
        let needed: Vec<_> = needed
            .map(|entry| str::from_utf8(entry.string(endian, strings).unwrap()).unwrap())
            .collect();
        assert!(needed.contains(&"libc.so.6"));
        let glibc = ["libc.so", "libdl.so", "libpthread.so", "ld-linux-"];
        assert!(
            needed.iter().all(|name| glibc.iter().any(|own| name.starts_with(own))),
            "{needed:?}"
        );
        assert!(!bytes.windows(13).any(|text| text == b"GLIBC_PRIVATE"));
    }
}
