//! `graphc run --data-parallel`.

use std::collections::BTreeMap;
use std::fs;
use std::process::{Command, Output, Stdio};

use graphc::data::{read_safetensors, write_safetensors};
use graphc::{DType, Data, View};
use tempfile::TempDir;

use super::mpirun;

const GRAPHC: &str = env!("CARGO_BIN_EXE_graphc");
const ROWS: usize = 4;
const BATCHES: usize = 12;

/// `wide` travels alone and in several pieces, the small gradients in buckets of two types.
fn classifier(rows: usize, hidden: &str) -> String {
    format!(
        "graphc 1
input x: f32[{rows}, 64]
input y: i64[{rows}]
param wide: f32[4500, 64] = uniform(-0.1, 0.1)
param head: f32[5, 4500] = uniform(-0.1, 0.1)
param bias: f32[5] = uniform(-0.1, 0.1)
param scale: f64[] = constant(1)
param shift: f64[5] = constant(0)
optim opt = sgd([wide, head, bias, scale, shift], lr=0.5, momentum=0.9)
h = tanh(linear(x, wide))
loss = cross_entropy(to(linear({hidden}, head, bias), f64) * scale + shift, y)
zero_grad(opt)
backward(loss)
output norm = clip_grad_norm([wide, head, bias, scale, shift], 0.1)
step(opt)
output loss = loss"
    )
}

struct Folder(TempDir);

impl Folder {
    /// With `step.gir` and `data`.
    fn new(hidden: &str) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write("step.gir", &classifier(ROWS, hidden));
        folder.write_data("data", ROWS, |row| (row * row % 5) as i64);
        folder
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    /// The same rows, however many make a batch.
    fn write_data(&self, name: &str, rows: usize, label: fn(usize) -> i64) {
        let x: Vec<f32> =
            (0..BATCHES * ROWS * 64).map(|at| ((at * at % 1009) as f32).sin()).collect();
        let y: Vec<i64> = (0..BATCHES * ROWS).map(label).collect();
        let shape = [BATCHES * ROWS / rows, rows, 64];
        let tensors = [("x", View::new(&x, &shape)), ("y", View::new(&y, &shape[..2]))];
        write_safetensors(self.0.path().join(name), tensors).unwrap();
    }

    fn read(&self, name: &str) -> BTreeMap<String, Data> {
        read_safetensors(self.0.path().join(name)).unwrap()
    }

    fn bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    /// A rank for each line of arguments.
    fn job(&self, ranks: &[&str]) -> Command {
        let mut job = mpirun();
        for (rank, arguments) in ranks.iter().enumerate() {
            job.args((rank > 0).then_some(":")).args(["-n", "1", GRAPHC, "run", "--data-parallel"]);
            job.args(arguments.split(' '));
        }
        job.current_dir(&self.0);
        job
    }

    #[track_caller]
    fn succeed(&self, ranks: &[&str]) -> String {
        let Output { status, stdout, stderr } = self.job(ranks).output().unwrap();
        assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    #[track_caller]
    fn fail(&self, ranks: &[&str], words: &str) {
        let output = self.job(ranks).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(matches!(output.status.code(), Some(1 | 2)) && said.contains(words), "{said}");
    }
}

fn numbers(data: &Data) -> Vec<f64> {
    match data.view().dtype() {
        DType::F32 => data.view().as_slice::<f32>().iter().map(|&x| x.into()).collect(),
        _ => data.view().as_slice::<f64>().to_vec(),
    }
}

#[test]
fn ranks_give_what_one_process_gives_on_their_batches_together() {
    for (ranks, options) in [(2, "--threads 2"), (4, "--poison")] {
        let folder = Folder::new("h");
        folder.write("whole.gir", &classifier(ROWS * ranks, "h"));
        folder.write_data("whole", ROWS * ranks, |row| (row * row % 5) as i64);
        let alone = Command::new(GRAPHC)
            .args("run whole.gir --data whole --steps 8 --seed 1 --out alone".split(' '))
            .current_dir(&folder.0)
            .output();
        assert!(alone.unwrap().status.success());

        // Only rank 0's seed may count, and only rank 0 may write.
        let lines = (1..=ranks).map(|seed| {
            format!("step.gir --data data --steps 8 --seed {seed} --out out{seed} --json {options}")
        });
        let lines: Vec<_> = lines.collect();
        let printed = folder.succeed(&lines.iter().map(String::as_str).collect::<Vec<_>>());
        assert_eq!(serde_json::from_str::<serde_json::Value>(&printed).unwrap()["steps"], 8);
        assert!(!folder.0.path().join("out2").exists());

        let (expected, found) = (folder.read("alone"), folder.read("out1"));
        assert!(numbers(&expected["norm"])[0] > 0.1, "the clip must bite");
        assert!(expected.keys().eq(found.keys()));
        for (name, data) in &expected {
            let (expected, found) = (numbers(data), numbers(&found[name]));
            let largest = expected.iter().fold(0f64, |most, x| most.max(x.abs()));
            for (expected, found) in expected.iter().zip(found) {
                assert!((expected - found).abs() <= 1e-5 * largest, "{name}: {expected}, {found}");
            }
        }
    }
}

#[test]
fn ranks_that_differ_refuse_to_start() {
    let folder = Folder::new("h");
    folder.write("other.gir", &classifier(ROWS, "relu(h)"));
    let usual = "step.gir --data data --threads 1 --out out";
    folder.fail(&[usual, "other.gir --data data --threads 1"], "0 and 1 have different programs");
    folder.fail(&[usual, "step.gir --data data --threads 2"], "instruction set, threads or budget");
    folder.fail(&[usual, "step.gir --data missing"], "rank 1 has left the job");
    assert!(!folder.0.path().join("out").exists());
}

#[test]
fn a_job_that_meets_a_wrong_index_ends_and_resumes_with_the_bits_of_an_unbroken_one() {
    let folder = Folder::new("dropout(h, 0.5)");
    // Batch 7 is rank 1's in the fourth step.
    folder.write_data(
        "wrong",
        ROWS,
        |row| if row == 7 * ROWS { 9 } else { (row * row % 5) as i64 },
    );
    let broken = "step.gir --data wrong --steps 6 --checkpoint saved --save-every 1";
    folder.fail(&[broken; 2], "the index 9, outside 0..5");
    let saved = folder.succeed(&["step.gir --data data --steps 0 --resume saved --json"; 2]);
    assert!(saved.contains(r#""steps":3"#), "{saved}");

    let resumed = "step.gir --data data --steps 6 --out resumed";
    folder.succeed(&[&format!("{resumed} --resume saved"), resumed]);
    folder.succeed(&["step.gir --data data --steps 6 --out unbroken"; 2]);
    assert!(folder.bytes("resumed") == folder.bytes("unbroken"));
}

#[test]
fn a_rank_that_is_killed_ends_the_job_and_leaves_the_checkpoint_whole() {
    let folder = Folder::new("h");
    let endless = "step.gir --data data --steps 1000000000 --checkpoint saved --save-every 1";
    let mut job = folder.job(&[endless]);
    let second = format!(r#"echo $$ > pid; exec "$0" run --data-parallel {endless}"#);
    job.args([":", "-n", "1", "sh", "-c", &second, GRAPHC]).stderr(Stdio::null());
    let mut job = job.stdout(Stdio::null()).spawn().unwrap();
    while !folder.0.path().join("saved").exists() {
        assert_eq!(job.try_wait().unwrap(), None);
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    let mut kill = Command::new("sh");
    assert!(
        kill.args(["-c", "kill -9 $(cat pid)"]).current_dir(&folder.0).status().unwrap().success()
    );
    assert_eq!(job.wait().unwrap().code(), Some(128 + 9));

    let saved = folder.succeed(&["step.gir --data data --steps 0 --resume saved --json"; 2]);
    assert!(serde_json::from_str::<serde_json::Value>(&saved).unwrap()["steps"].as_u64() > Some(0));
}

#[test]
fn a_rank_that_fails_alone_saves_the_last_good_state() {
    let folder = Folder::new("h");
    folder.write_data(
        "wrong",
        ROWS,
        |row| if row == 7 * ROWS { 9 } else { (row * row % 5) as i64 },
    );
    folder.fail(&["step.gir --data wrong --steps 6"; 2], "step 4 failed on batch 7 (x[7], y[7])");
    folder.succeed(&["step.gir --data data --steps 3 --checkpoint unbroken"; 2]);
    assert!(folder.bytes("step.rank1.checkpoint1.safetensors") == folder.bytes("unbroken"));
}
