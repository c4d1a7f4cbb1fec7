//! Finds a function in the dynamic symbol table of a loaded object.
//!
//! The look-up hooks run this while allocators and sanitizers are still starting, so it calls
//! nothing in libc, not even `strcmp`.

use libc::{Elf64_Rela, Elf64_Sym};
use std::num::NonZeroUsize;

const DT_NULL: usize = 0;
const DT_PLTRELSZ: usize = 2;
const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_JMPREL: usize = 23;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const DT_VERSYM: usize = 0x6fff_fff0;
const STT_FUNC: u8 = 2;
const STB_WEAK: u8 = 2;
const SHN_UNDEF: u16 = 0;
const VERSYM_HIDDEN: u16 = 0x8000;

/// The address of a C function.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Function(pub NonZeroUsize);

impl Function {
    pub fn at(address: usize) -> Option<Self> {
        NonZeroUsize::new(address).map(Self)
    }

    /// # Safety
    /// `F` is the function's true pointer type.
    pub unsafe fn cast<F: Copy>(self) -> F {
        const { assert!(size_of::<F>() == size_of::<usize>()) };
        // SAFETY: the sizes match, and the caller vouches for the type.
        unsafe { std::mem::transmute_copy(&self.0) }
    }
}

/// What follows `prefix` in the C string `text`, or `None` if the string does not start with it.
///
/// # Safety
/// `text` is a valid C string, and `prefix` holds no NUL.
pub unsafe fn after_prefix(text: *const u8, prefix: &str) -> Option<*const u8> {
    // SAFETY: a mismatch at the terminator ends the loop before it reads further.
    unsafe { prefix.bytes().try_fold(text, |at, byte| (*at == byte).then(|| at.add(1))) }
}

/// # Safety
/// As for [`after_prefix`].
pub unsafe fn equals(text: *const u8, expected: &str) -> bool {
    // SAFETY: what follows a matched prefix is still inside the string.
    unsafe { after_prefix(text, expected).is_some_and(|rest| *rest == 0) }
}

pub struct SymbolTable {
    base: usize,
    dynamic: *const [usize; 2],
}

impl SymbolTable {
    /// # Safety
    /// These are the load address and dynamic section of an object that outlives the table.
    pub unsafe fn new(base: usize, dynamic: *const [usize; 2]) -> Self {
        Self { base, dynamic }
    }

    /// The default version of the function, if this object itself defines it.
    pub fn find(&self, name: &str) -> Option<Function> {
        match self.table(DT_GNU_HASH) {
            Some(table) => self.find_by_gnu_hash(table, name),
            None => {
                let table: *const u32 = self.table(DT_HASH)?;
                // SAFETY: the second word of a System V hash table counts the symbols.
                let count = unsafe { *table.add(1) };
                (0..count as usize).find_map(|index| self.definition(index, name))
            }
        }
    }

    fn find_by_gnu_hash(&self, table: *const u32, name: &str) -> Option<Function> {
        let hash = name
            .bytes()
            .fold(5381u32, |hash, byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
        // SAFETY: the table is four header words, a Bloom filter of 64-bit words, the buckets and
        // the chains, each of which ends at an odd word. The loader relies on the same layout.
        unsafe {
            let bucket_count = *table;
            let first_hashed = *table.add(1);
            let bloom_words = *table.add(2);
            let buckets = table.add(4 + 2 * bloom_words as usize);
            let chains = buckets.add(bucket_count as usize);
            let mut index = *buckets.add(hash.checked_rem(bucket_count)? as usize);
            while index != 0 {
                let link = *chains.add(index.checked_sub(first_hashed)? as usize);
                if link | 1 == hash | 1
                    && let Some(function) = self.definition(index as usize, name)
                {
                    return Some(function);
                }
                index = if link & 1 == 1 { 0 } else { index + 1 };
            }
        }
        None
    }

    fn definition(&self, index: usize, name: &str) -> Option<Function> {
        let symbols: *const Elf64_Sym = self.table(DT_SYMTAB)?;
        let names: *const u8 = self.table(DT_STRTAB)?;
        let versions: Option<*const u16> = self.table(DT_VERSYM);
        // SAFETY: `index` comes from this object's hash table, so both tables have that entry.
        unsafe {
            let symbol = &*symbols.add(index);
            let matches = symbol.st_info & 0xf == STT_FUNC
                && symbol.st_shndx != SHN_UNDEF
                && versions.is_none_or(|versions| *versions.add(index) & VERSYM_HIDDEN == 0)
                && equals(names.add(symbol.st_name as usize), name);
            if matches { Function::at(self.base + symbol.st_value as usize) } else { None }
        }
    }

    /// Whether the loader has filled in the last PLT slot, which is its last step in relocating an
    /// object.
    pub fn is_relocated(&self) -> bool {
        // An unrelocated slot holds an offset into the object, not an address.
        self.last_plt_slot().is_none_or(|slot| slot > self.dynamic as usize - self.base)
    }

    fn last_plt_slot(&self) -> Option<usize> {
        let symbols: *const Elf64_Sym = self.table(DT_SYMTAB)?;
        let count = self.entry(DT_PLTRELSZ)? / size_of::<Elf64_Rela>();
        // SAFETY: the table has this many entries, each naming a symbol and a slot of this object.
        unsafe {
            let entries: &[Elf64_Rela] = std::slice::from_raw_parts(self.table(DT_JMPREL)?, count);
            let binding =
                |entry: &Elf64_Rela| (*symbols.add(entry.r_info as usize >> 32)).st_info >> 4;
            // The slot of a weak symbol may rightly stay empty.
            let last = entries.iter().rfind(|entry| binding(entry) != STB_WEAK)?;
            Some(*((self.base + last.r_offset as usize) as *const usize))
        }
    }

    fn entry(&self, wanted: usize) -> Option<usize> {
        // SAFETY: the dynamic section is mapped, and is read no further than its DT_NULL.
        let entries = (0..).map(|index| unsafe { *self.dynamic.add(index) });
        entries
            .take_while(|[tag, _]| *tag != DT_NULL)
            .find_map(|[tag, value]| (tag == wanted).then_some(value))
    }

    fn table<T>(&self, tag: usize) -> Option<*const T> {
        let address = self.entry(tag)?;
        // glibc relocates these entries in place, unless the section is read-only.
        Some(if address < self.base { self.base + address } else { address } as *const T)
    }
}
