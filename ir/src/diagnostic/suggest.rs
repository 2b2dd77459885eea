//! "Did you mean".

/// Comparing names takes time quadratic in their length, and nobody types one longer than this.
const LONGEST: usize = 128;

/// The known name that `written` is most likely a slip for. Ties go to the first in the alphabet.
pub fn closest<'a>(written: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if written.len() > LONGEST {
        return None;
    }
    let allowed = (written.len() / 3).max(1);
    let distance = |name: &str| {
        if name.eq_ignore_ascii_case(written) { 0 } else { strsim::osa_distance(written, name) }
    };
    known
        .into_iter()
        .filter(|name| *name != written && name.len().abs_diff(written.len()) <= allowed)
        .map(|name| (distance(name), name))
        .filter(|&(distance, _)| distance <= allowed && distance < written.len())
        .min()
        .map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::closest;

    #[test]
    fn suggests_only_near_names() {
        let known = ["relu", "gelu", "linear", "x"];
        assert_eq!(closest("rleu", known), Some("relu"));
        assert_eq!(closest("LINEAR", known), Some("linear"));
        assert_eq!(closest("softmax", known), None);
        assert_eq!(closest("y", known), None);
    }
}
