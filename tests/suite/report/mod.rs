//! `graphc report` and `Plan::to_html`.

use std::fs;
use std::process::Command;

use graphc::{Model, Program, Tensor, f32s};
use serde_json::Value;

const HOSTILE_FILE: &str = "<img src=x onerror=injected=1>.gir";
const HOSTILE_LINE: &str =
    r#"h = tanh(linear(x, w))  # </ScRiPt><script>injected=1</script><!--<marquee>&amp; "\"#;

/// Two passes share `h`, so the second one retains it.
fn two_losses() -> String {
    format!(
        "graphc 1
input x: f32[256, 512] = normal(0, 1)
param w: f32[512, 512] = normal(0, 0.05)
optim opt = sgd([w], lr=0.1)
{HOSTILE_LINE}
zero_grad(opt)
backward(mean(h @ transpose(h, 0, 1)))
backward(mean(exp(transpose(h, 0, 1) @ h)))
step(opt)"
    )
}

/// The page, and what the command said on standard error.
fn report(file: &str, text: &str) -> (String, String) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(file), text).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_graphc"));
    let output = command.args(["report", file]).current_dir(&folder).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && output.stdout.is_empty(), "{said}");
    (fs::read_to_string(folder.path().join(file).with_extension("html")).unwrap(), said)
}

fn contents(page: &str) -> Value {
    let (_, rest) = page.split_once(r#"<script id="plan" type="application/json">"#).unwrap();
    serde_json::from_str(rest.split_once("</script>").unwrap().0).unwrap()
}

fn untimed(file: &str, text: &str) -> String {
    let mut model = Model::builder();
    let step = model.load(&Program::parse(file, text).unwrap());
    model.build().unwrap().plan(step, ()).unwrap().to_html(None)
}

#[test]
fn user_text_adds_no_markup_and_arrives_whole() {
    let (hostile, empty) = (untimed(HOSTILE_FILE, &two_losses()), untimed("a.gir", "graphc 1"));
    let markup =
        |page: &str| page.split('<').skip(1).map(|tag| tag.chars().next()).collect::<Vec<_>>();
    assert_eq!(markup(&hostile), markup(&empty));
    let file = &contents(&hostile)["files"][0];
    assert_eq!((&file["name"], &file["lines"][4]), (&HOSTILE_FILE.into(), &HOSTILE_LINE.into()));
    for parses_markup in ["innerHTML", "outerHTML", "insertAdjacentHTML", "document.write"] {
        assert!(!empty.contains(parses_markup));
    }
}

#[test]
fn a_step_that_cannot_run_gets_a_page_without_times() {
    let (page, said) = report("bare.gir", "graphc 1\nparam x: f32[8]\noutput y = exp(x)");
    assert!(said.contains("no times, because `x` has no initialiser"), "{said}");
    assert_eq!(contents(&page)["hasTimes"], false);
    assert_eq!(contents(&page)["buffers"][0]["kind"], "output");
}

#[test]
fn what_an_optimizer_makes_is_coloured_as_the_update() {
    let contents =
        contents(&untimed("a.gir", include_str!("../../../benches/workloads/chebnet.gir")));
    let phase = |buffer: &Value| {
        &contents["operations"][buffer["madeBy"].as_u64().unwrap() as usize]["phase"]
    };
    let buffers = contents["buffers"].as_array().unwrap().iter();
    let mut kinds: Vec<_> = buffers.filter(|b| phase(b) == "update").map(|b| &b["kind"]).collect();
    kinds.retain(|kind| *kind != "scratch");
    kinds.dedup();
    assert_eq!(kinds, ["update"]);
}

#[test]
fn a_traced_step_shows_its_rust_source() {
    let mut model = Model::builder();
    let step = model.step(|x: Tensor| x.exp());
    let page = model.build().unwrap().plan(step, f32s([8])).unwrap().to_html(None);
    let contents = contents(&page);
    let line = contents["operations"][0]["line"].as_u64().unwrap() as usize;
    assert!(contents["files"][0]["lines"][line - 1].as_str().unwrap().ends_with("x.exp());"));
}

#[test]
#[ignore = "needs chromium on the PATH"]
fn in_a_browser_pointing_explains_a_buffer_and_user_text_stays_text() {
    let (page, _) = report(HOSTILE_FILE, &two_losses());
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("report.html");
    let pointing = include_str!("point.js");
    fs::write(&path, format!(r#"{page}<script type="module">{pointing}</script>"#)).unwrap();
    let mut chromium = Command::new("chromium");
    chromium.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run"]);
    chromium.args([
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]);
    // It does not start as root with its sandbox.
    if Command::new("id").arg("-u").output().unwrap().stdout == b"0\n" {
        chromium.arg("--no-sandbox");
    }
    chromium.arg(format!("--user-data-dir={}", folder.path().join("profile").display()));
    let output =
        chromium.args(["--window-size=1400,900", "--dump-dom"]).arg(path).output().unwrap();
    let dumped = String::from_utf8(output.stdout).unwrap();
    let seen = dumped.split_once("<!--seen ").unwrap().1.split_once("-->").unwrap().0;
    let seen: Value = serde_json::from_str(seen).unwrap();

    assert_eq!(seen["injected"], 0);
    assert_eq!(seen["title"], HOSTILE_FILE);
    assert_eq!(seen["lines"], two_losses().lines().collect::<Value>());
    let kernels = contents(&page)["kernels"].as_array().unwrap().clone();
    assert_eq!(seen["kernels"], kernels.len());
    assert!(kernels.iter().any(|kernel| kernel["seconds"].as_f64() > Some(0.0)));
    for kind in ["backward", "retained for a later pass"] {
        assert!(seen["legend"].as_array().unwrap().contains(&kind.into()), "{}", seen["legend"]);
    }
    let wanted = [
        "f32[256, 512], 512 KiB".into(),
        "Made by\nh (tanh), line 5\nLast read by\ngradient of".into(),
        format!("retained for a further backward pass, at {HOSTILE_FILE}:"),
        format!("marked: {HOSTILE_LINE}"),
    ];
    let mut details = seen["details"].as_array().unwrap().iter().filter_map(Value::as_str);
    assert!(details.any(|shown| wanted.iter().all(|words| shown.contains(words))), "{seen:#}");
}
