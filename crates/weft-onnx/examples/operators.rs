//! Prints the table of docs/operators.md.

fn main() {
    println!("| Family | Operators |\n|---|---|");
    for (family, mut names) in weft_onnx::supported_operators() {
        // Those of the `weft` domain are private to the image and audio steps.
        names.retain(|name| !name.starts_with("weft."));
        names.sort_unstable();
        if !names.is_empty() {
            println!("| {} | {} |", family.replace('_', " "), names.join(", ").replace("com.microsoft.", "ms:"));
        }
    }
}
