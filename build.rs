fn main() {
    // Thread-exit and fork handlers point into this library, so it must never be unloaded.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    // Loading libgcc_s would cost every process more than the rest of the shim does.
    println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    println!("cargo::rerun-if-changed=Cargo.toml");
}
