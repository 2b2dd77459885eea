//! A plan as one HTML page that needs no other file.
//!
//! All that comes from the user is in one block of JSON, and the scripts show it only as text.

mod contents;

use self::contents::Contents;
use super::{Plan, Profile};

const PAGE: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
const SCRIPTS: [&str; 5] = [
    include_str!("plan.js"),
    include_str!("charts.js"),
    include_str!("kernels.js"),
    include_str!("source.js"),
    include_str!("page.js"),
];

impl Plan {
    /// A self-contained HTML page: the arena as a picture, the live bytes, the kernels and the whole
    /// text of each source file. With this plan's [`Profile`], it has the kernels' times too.
    pub fn to_html(&self, profile: Option<&Profile>) -> String {
        let contents = Contents::new(self, profile);
        let json = serde_json::to_string(&contents).expect("it has only lists, numbers and text");
        // Nothing can end a script element, or start a comment in one, without this character.
        let json = json.replace('<', "\\u003c");
        let (style, scripts) = (STYLE, SCRIPTS.join("\n"));
        format!(
            "{PAGE}<style>\n{style}</style>\n\
             <script id=\"plan\" type=\"application/json\">{json}</script>\n\
             <script type=\"module\">\n{scripts}</script>\n"
        )
    }
}
