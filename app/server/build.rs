fn main() {
    // rust-embed tracks changes to the files that it has embedded, but not the addition of a file.
    println!("cargo::rerun-if-changed=web");
}
