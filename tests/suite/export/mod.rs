//! Steps compiled ahead of time, linked to C programs and compared with the JIT.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::OnceLock;

use bytemuck::cast_slice;
use graphc::{ErrorKind, Isa, Model, Program, Tensor, View, f32s, nn, optim};

const STRICT: [&str; 4] = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"];

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/suite/export").join(name)
}

#[track_caller]
fn succeed(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {}\n{said}", output.status);
    output
}

fn build(program: &Path, out: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_graphc"));
    command.arg("build").arg(program).arg("--out").arg(out);
    command
}

/// Runs the commands that `graphc build` prints, once. Gives the library and the example's output.
fn first_build() -> &'static (PathBuf, String) {
    static BUILT: OnceLock<(PathBuf, String)> = OnceLock::new();
    BUILT.get_or_init(|| {
        // It is kept, so that the runtime is compiled only when it has changed.
        let (kept, out) = (Path::new(env!("CARGO_TARGET_TMPDIR")), Path::new("it's built"));
        let printed = succeed(build(&fixture("step.gir"), out).current_dir(kept)).stdout;
        let mut shell = Command::new("sh");
        shell.arg("-ec").arg(String::from_utf8(printed).unwrap());
        let ran = succeed(shell.current_dir(kept).env("CARGO_NET_OFFLINE", "true"));
        let library = kept.join(out).join("graphc-runtime/target/release/libgraphc_runtime.a");
        (library, String::from_utf8(ran.stdout).unwrap())
    })
}

fn link(source: &Path, object: &Path) -> Command {
    let program = object.with_extension("exe");
    let mut cc = Command::new("cc");
    cc.arg("-std=c11").args(STRICT).arg("-I").arg(object.parent().unwrap());
    cc.args([source, object, &first_build().0]).args(["-lpthread", "-ldl", "-lm", "-o"]);
    assert_eq!(String::from_utf8_lossy(&succeed(cc.arg(&program)).stderr), "");
    Command::new(program)
}

#[test]
fn the_printed_commands_make_a_program_without_a_compiler() {
    let (library, printed) = first_build();
    assert!(printed.starts_with("loss[0] = ") && printed.contains("guesses[0] = "), "{printed}");
    let program = fs::read(library.ancestors().nth(4).unwrap().join("step_example")).unwrap();
    let holds = |word: &str| program.windows(word.len()).any(|bytes| bytes == word.as_bytes());
    assert!(holds("graphc_run") && !holds("cranelift") && !holds("graphc_compiler"));
}

/// Trains in C with each number of threads, on six batches of which the fourth has a wrong index.
fn compare_training(isa: Isa, most_threads: usize) {
    let folder = tempfile::tempdir().unwrap();
    let options =
        ["--seed", "7", "--isa", &isa.to_string(), "--threads", &most_threads.to_string()];
    succeed(build(&fixture("step.gir"), folder.path()).args(options));

    let mut model = Model::builder().seed(7).isa(isa).threads(most_threads);
    let step = model.load(&Program::read(fixture("step.gir")).unwrap());
    let mut model = model.build().unwrap();
    let stages = model.compile(step, ()).unwrap().memory().stages;
    assert_eq!(stages.iter().any(|stage| stage.threads > 1), most_threads > 1);

    let (mut batches, mut expected, mut errors) = (Vec::<u8>::new(), Vec::<u8>::new(), Vec::new());
    for number in 0..6 {
        let mut tokens: Vec<i64> = (0..96).map(|row| (row * 7 + number) % 20).collect();
        tokens[50] = if number == 3 { 23 } else { 1 };
        let x: Vec<f32> = (0..96 * 128).map(|at| ((at + number) as f32).cos()).collect();
        batches.extend([cast_slice(&tokens), cast_slice(&x)].concat::<u8>());
        let inputs = [("tokens", View::new(&tokens, &[96])), ("x", View::new(&x, &[96, 128]))];
        match model.run(step, &inputs) {
            Ok(outputs) => {
                expected.extend(bytes(outputs.get("loss").unwrap()));
                expected.extend(bytes(outputs.get("guesses").unwrap()));
            }
            Err(error) => errors.push(error.to_string()),
        }
    }
    for name in ["table", "hidden.weight", "opt/exp_avg_sq/head.weight", "seen"] {
        expected.extend(bytes(model.get(name).unwrap()));
    }
    assert!(errors.len() == 1 && errors[0].contains("the index 23, outside 0..20"), "{errors:?}");
    errors.push("the arena is not aligned to 64 bytes\nthe input `x` is null\n".into());

    let file = |name| folder.path().join(name);
    fs::write(file("batches"), batches).unwrap();
    let train = link(&fixture("train.c"), &file("step.o"));
    for threads in ["1", "2"] {
        let mut train = Command::new(train.get_program());
        let output = succeed(train.arg(threads).args(["step.variables", "batches"].map(file)));
        assert!(output.stdout == expected, "{isa} differs from the JIT on {threads} threads");
        assert_eq!(String::from_utf8_lossy(&output.stderr), errors.join("\n"));
    }
}

fn bytes(view: View<'_>) -> Vec<u8> {
    match view.dtype() {
        graphc::DType::I64 => cast_slice(view.as_slice::<i64>()).to_vec(),
        _ => cast_slice(view.as_slice::<f32>()).to_vec(),
    }
}

#[test]
fn a_step_built_for_one_thread_trains_with_the_bits_of_the_jit() {
    compare_training(Isa::available().last().unwrap(), 1);
}

#[test]
fn a_step_built_for_two_threads_trains_with_the_bits_of_the_jit() {
    Isa::available().for_each(|isa| compare_training(isa, 2));
}

#[test]
fn traced_steps_share_their_variables_and_gradients_in_c() {
    let net = nn::Linear::new("net", 3, 2);
    let opt = optim::Adam::new("opt", net.params()).lr(0.1);
    let mut model = Model::builder();
    let predict = model.step(|x: Tensor| net.forward(x));
    let gather = model.step(|x: Tensor| net.forward(x).square().mean(..).backward());
    let update = model.step(|| {
        opt.step();
        opt.zero_grad();
    });
    let mut model = model.build().unwrap();
    model.set(&net.params()[0], View::new(&[0.5f32, -1.0, 2.0, 0.0, 1.0, 3.0], &[2, 3])).unwrap();

    let folder = tempfile::tempdir().unwrap();
    let export = model.export("line").step("predict", predict, f32s([2, 3]));
    let export = export.step("update", update, ()).step("gather", gather, f32s([1, 3]));
    let exported = export.write(&folder).unwrap();
    let found = succeed(link(&fixture("fit.c"), &exported.object).arg(&exported.variables));

    let x = [1f32, 2.0, 3.0, 4.0, 5.0, 6.0];
    let untrained = bytes(model.run(predict, View::new(&x, &[2, 3])).unwrap());
    for _ in 0..3 {
        x.chunks(3).for_each(|row| model.run(gather, View::new(row, &[1, 3])).unwrap());
        model.run(update, ()).unwrap();
    }
    assert_eq!(found.stdout, bytes(model.run(predict, View::new(&x, &[2, 3])).unwrap()));
    assert_ne!(found.stdout, untrained);
}

#[test]
fn inference_with_packed_weights_has_the_bits_of_the_jit_and_sees_a_change() {
    let (hidden, head) = (nn::Linear::new("hidden", 300, 128), nn::Linear::new("head", 128, 33));
    let mut model = Model::builder().threads(2);
    let predict = model.step(|x: Tensor| head.forward(hidden.forward(x).tanh()));
    let mut model = model.build().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let exported = model.export("net").step("predict", predict, f32s([16, 300])).write(&folder);
    let exported = exported.unwrap();
    let found = succeed(link(&fixture("predict.c"), &exported.object).arg(&exported.variables));

    let x: Vec<f32> = (0..16 * 300).map(|at| (at % 7 - 3) as f32).collect();
    let before = bytes(model.run(predict, View::new(&x, &[16, 300])).unwrap());
    let mut weight = model.get("hidden.weight").unwrap().as_slice::<f32>().to_vec();
    weight[0] = 5.0;
    model.set("hidden.weight", View::new(&weight, &[128, 300])).unwrap();
    let after = bytes(model.run(predict, View::new(&x, &[16, 300])).unwrap());
    assert!(before != after && found.stdout == [before, after].concat());
}

#[test]
fn awkward_names_and_empty_steps_give_valid_c() {
    let awkward = "input int: f32[2]\ninput _: bool[0]\nstate a.b: f64[] = constant(2)
        state a_b: f64[0] = constant(0)\nstate class: bool[3] = constant(1)
        output errno = a.b * 2\noutput NULL = int";
    for (text, printed) in [(awkward, "errno_[0] = 4\nNULL_[0] = 0\n"), ("", "")] {
        let folder = tempfile::tempdir().unwrap();
        let file = |name| folder.path().join(name);
        fs::write(file("2 d.gir"), format!("graphc 1\n{text}")).unwrap();
        succeed(&mut build(&file("2 d.gir"), folder.path()));
        let mut example = link(&file("step_2_d_example.c"), &file("step_2_d.o"));
        assert_eq!(succeed(example.arg(file("step_2_d.variables"))).stdout, printed.as_bytes());
        let mut as_cpp = Command::new("c++");
        succeed(as_cpp.args(STRICT).args(["-fsyntax-only", "-xc++"]).arg(file("step_2_d.h")));
    }
}

#[test]
fn a_tensor_may_be_named_after_any_macro_that_its_header_or_example_sees() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name| folder.path().join(name);
    let compile = |compiler: &str, language: &str| {
        let mut command = Command::new(compiler);
        command.args(["-x", language]).arg(file("step_example.c"));
        command
    };
    fs::write(file("step.gir"), "graphc 1").unwrap();
    succeed(&mut build(&file("step.gir"), folder.path()));
    let listed = succeed(compile("c++", "c++").args(["-dM", "-E"])).stdout;
    let listed = String::from_utf8(listed).unwrap();
    let macros = listed.lines().filter_map(|line| line.split([' ', '(']).nth(1));
    let mut text = String::from("graphc 1\nstate LOSS_MAX: f32[] = constant(0)\n");
    for name in macros.filter(|name| !name.starts_with('_')) {
        text += &format!("input {name}: f32[]\noutput {name} = {name}\n");
    }
    assert!(text.contains("INT64_MAX") && text.contains("STEP_THREADS"));
    fs::write(file("step.gir"), text).unwrap();
    succeed(&mut build(&file("step.gir"), folder.path()));
    succeed(compile("cc", "c").args(STRICT).arg("-fsyntax-only"));
    succeed(compile("c++", "c++").args(["-fsyntax-only", "-fpermissive"]));
    let header = fs::read_to_string(file("step.h")).unwrap();
    assert!(header.contains("*INT64_MAX_;") && header.contains(" LOSS_MAX[1];"));
}

#[test]
fn what_cannot_be_exported_is_refused_before_anything_is_written() {
    let program = Program::parse("w.gir", "graphc 1\nparam w: f32[2]\noutput y = w * 2").unwrap();
    let mut model = Model::builder();
    let step = model.load(&program);
    let (mut model, folder) = (model.build().unwrap(), tempfile::tempdir().unwrap());
    for (name, function, kind, words) in [
        ("../up", "run", ErrorKind::Usage, "cannot be a name in C"),
        ("net", "open", ErrorKind::Usage, "`net_open` would name two things"),
        ("INT64", "MAX", ErrorKind::Usage, "`INT64_MAX` already means something"),
        ("size", "t", ErrorKind::Usage, "`size_t` already means something"),
        ("net", "run", ErrorKind::Data, "`w` has no initialiser"),
    ] {
        let error = model.export(name).step(function, step, ()).write(&folder).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{error}");
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}
