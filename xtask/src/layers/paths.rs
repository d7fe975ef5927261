//! Finds paths in tokens, so that `use` trees, expressions and macro bodies are all read alike.

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// One path, or one leaf of a `use` tree. The last segment of a glob is `*`.
pub struct Leaf {
    pub segments: Vec<String>,
    /// The name after `as`.
    pub alias: Option<String>,
    pub line: usize,
}

/// Every path in `tokens` that starts with `crate::`, `$crate::`, `super::` or `self::`.
pub fn anchored(tokens: TokenStream) -> Vec<Leaf> {
    let (tokens, mut leaves) = (Vec::from_iter(tokens), Vec::new());
    let mut rest = &tokens[..];
    while let Some((first, after)) = rest.split_first() {
        rest = match first {
            TokenTree::Ident(word)
                if ["crate", "super", "self"].iter().any(|it| word == it)
                    && after_separator(after).is_some() =>
            {
                tree(rest, Vec::new(), &mut leaves)
            }
            TokenTree::Group(group) => {
                leaves.extend(anchored(group.stream()));
                after
            }
            _ => after,
        };
    }
    leaves
}

/// Adds the leaves of the path or `use` tree that `tokens` starts with, and returns what follows it.
pub fn tree<'a>(
    tokens: &'a [TokenTree],
    mut segments: Vec<String>,
    leaves: &mut Vec<Leaf>,
) -> &'a [TokenTree] {
    let Some((first, rest)) = tokens.split_first() else { return tokens };
    match first {
        TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => {
            for branch in Vec::from_iter(group.stream()).split(|it| is_punct(it, ',')) {
                tree(branch, segments.clone(), leaves);
            }
            return rest;
        }
        TokenTree::Ident(word) => segments.push(word.to_string().trim_start_matches("r#").into()),
        _ if is_punct(first, '*') => segments.push("*".into()),
        _ => return tokens,
    }
    let continues = |next: &&[TokenTree]| match next.first() {
        Some(TokenTree::Ident(_) | TokenTree::Group(_)) => true,
        other => other.is_some_and(|it| is_punct(it, '*')),
    };
    if let Some(next) = after_separator(rest).filter(continues) {
        return tree(next, segments, leaves);
    }
    let alias = match rest {
        [TokenTree::Ident(word), TokenTree::Ident(name), ..] if word == "as" => {
            Some(name.to_string())
        }
        _ => None,
    };
    leaves.push(Leaf { segments, alias, line: first.span().start().line });
    rest
}

/// The path from the crate's root to what `segments` names within `module`.
pub fn absolute(module: &[String], segments: &[String]) -> Vec<String> {
    let mut path = module.to_vec();
    for segment in segments {
        match segment.as_str() {
            "crate" => path.clear(),
            "super" => _ = path.pop(),
            "self" => {}
            _ => path.push(segment.clone()),
        }
    }
    path
}

fn after_separator(tokens: &[TokenTree]) -> Option<&[TokenTree]> {
    let ([first, second], rest) = tokens.split_first_chunk()?;
    (is_punct(first, ':') && is_punct(second, ':')).then_some(rest)
}

fn is_punct(token: &TokenTree, wanted: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == wanted)
}
