//! The runtime as a static library for C programs.
//!
//! Whoever has installed graphc has no copy of its sources, so the few files that the library
//! needs are embedded here, to be written beside each object file as a crate of their own.

pub mod c;
pub mod description;

/// The C declarations of [`c`].
pub const DECLARATIONS: &str = include_str!("graphc.h");

/// What that crate builds, from its target folder.
pub const LIBRARY: &str = "release/libgraphc_runtime.a";

/// The path and the text of each file of that crate.
pub const SOURCES: &[(&str, &str)] = &[
    ("Cargo.toml", MANIFEST),
    ("src/lib.rs", ROOT),
    ("src/denormals.rs", include_str!("../denormals.rs")),
    ("src/execute.rs", include_str!("../execute.rs")),
    ("src/isa.rs", include_str!("../isa.rs")),
    ("src/sort.rs", include_str!("../sort.rs")),
    ("src/library.rs", include_str!("../library.rs")),
    ("src/pool.rs", include_str!("../pool.rs")),
    ("src/routine.rs", include_str!("../routine.rs")),
    ("src/table.rs", include_str!("../table.rs")),
    ("src/standalone/c.rs", include_str!("c.rs")),
    ("src/standalone/description.rs", include_str!("description.rs")),
];

const MANIFEST: &str = concat!(
    r#"[package]
name = "graphc-runtime"
version = ""#,
    env!("CARGO_PKG_VERSION"),
    r#""
edition = "2024"
rust-version = ""#,
    env!("CARGO_PKG_RUST_VERSION"),
    r#""
license = ""#,
    env!("CARGO_PKG_LICENSE"),
    r#""
publish = false

[lib]
crate-type = ["staticlib"]

[features]
default = ["c-symbols"]
c-symbols = []

[dependencies]
libm = "0.2"

[profile.release]
lto = true
panic = "abort"

# It belongs to no workspace that lies above it.
[workspace]
"#
);

const ROOT: &str = "//! What the object files of `graphc build` need in order to run.

#![allow(dead_code)]

mod denormals;
mod execute;
mod isa;
mod library;
mod pool;
mod routine;
mod sort;
mod table;

mod standalone {
    mod c;
    mod description;
}
";
