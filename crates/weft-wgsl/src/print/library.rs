//! Picks from `library.wgsl` the functions that a shader calls.

const LIBRARY: &str = include_str!("library.wgsl");

/// Marks a call of a function's vector form, which applies it to each component.
pub const VECTOR_SUFFIX: &str = "_each";

/// The definitions that `body` needs.
pub fn definitions(body: &str) -> String {
    let mut text = String::new();
    for paragraph in LIBRARY.rsplit("\n\n") {
        let Some((_, function)) = paragraph.split_once("fn ") else { continue };
        let Some((name, signature)) = function.split_once('(') else { continue };
        if body.contains(&format!("{name}{VECTOR_SUFFIX}(")) {
            text += &vector_form(name, signature).unwrap_or_default();
        }
        let call = format!("{name}(");
        if body.contains(&call) || text.contains(&call) {
            text += &format!("fn {}\n", function.trim_end());
        }
    }
    text
}

/// `signature` starts after the opening bracket.
fn vector_form(name: &str, signature: &str) -> Option<String> {
    let (parameters, rest) = signature.split_once(") -> ")?;
    let (result, _) = rest.split_once(' ')?;
    let parameters: Vec<_> = parameters.split(", ").filter_map(|parameter| parameter.split_once(": ")).collect();
    let list = |each: &dyn Fn(&str, &str) -> String| {
        parameters.iter().map(|(name, ty)| each(name, ty)).collect::<Vec<_>>().join(", ")
    };
    let declared = list(&|name, ty| format!("{name}: vec4<{ty}>"));
    let calls = super::COMPONENTS.map(|part| format!("{name}({})", list(&|name, _| format!("{name}.{part}"))));
    Some(format!("fn {name}{VECTOR_SUFFIX}({declared}) -> vec4<{result}> {{ return vec4({}); }}\n", calls.join(", ")))
}
