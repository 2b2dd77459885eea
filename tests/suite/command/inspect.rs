//! The commands that show or tidy a step.

use super::{Ended, Folder, TRAINING};

#[test]
fn each_pass_has_a_dump_of_its_own() {
    let folder = Folder::new(TRAINING);
    let passes = ["parse", "lower", "simplify", "fuse", "place", "vector", "clif", "asm"];
    let dumps =
        passes.map(|pass| folder.output(&format!("dump step.gir --isa portable --after {pass}")));
    assert_eq!(std::collections::HashSet::<_>::from_iter(&dumps).len(), passes.len());
    assert!(
        dumps[0].starts_with("graphc 1\n")
            && dumps[6].contains("block0")
            && dumps[7].contains("ret")
    );
    assert!(!folder.output("dump step.gir --after schedule").is_empty());
    assert!(folder.output("dump step.gir --after asm").contains("ret"));
}

#[test]
fn the_graph_is_dot() {
    let graph = Folder::new(TRAINING).output("graph step.gir");
    assert!(
        graph.starts_with("digraph") && graph.ends_with("}\n") && graph.contains(" -> "),
        "{graph}"
    );
}

#[test]
fn fmt_tidies_in_place_and_keeps_comments() {
    let untidy =
        "graphc 1\r\n  input x:f32[ 2,3, ]\r\n# Why.\r\noutput y=sum( x,0,keepdim = True )*2";
    let tidy = "graphc 1\ninput x: f32[2, 3]\n# Why.\noutput y = sum(x, 0, keepdim=true) * 2\n";
    let folder = Folder::new(untidy);
    assert_eq!(Ended::of(&mut folder.command("fmt -"), untidy).out, tidy);
    folder.run("fmt step.gir --check").expect(1, "does not have the standard layout");
    assert_eq!(folder.read("step.gir"), untidy.as_bytes());
    folder.output("fmt step.gir");
    assert_eq!(folder.read("step.gir"), tidy.as_bytes());
    folder.output("fmt step.gir --check");

    folder.write("broken.gir", "graphc 1\ny = (");
    folder.run("fmt broken.gir").expect(1, "broken.gir:2");
    assert_eq!(folder.read("broken.gir"), b"graphc 1\ny = (");
}

#[test]
fn plan_and_bench_print_their_figures() {
    let folder = Folder::new(TRAINING);
    let plan = folder.json("plan step.gir --json");
    let [arena, bound, persistent, kernels] =
        ["arena_bytes", "lower_bound_bytes", "persistent_bytes", "kernels"]
            .map(|key| plan[key].as_u64().unwrap());
    assert!(arena >= bound && bound > 0 && persistent > 0 && kernels > 0, "{plan}");
    let bench = folder.json("bench step.gir --steps 3 --json");
    assert!(
        bench["step_ms"].is_f64() && bench["compile_ms"].is_f64() && bench["steps"] == 3,
        "{bench}"
    );
}

#[test]
fn pack_adds_offsets_and_names_what_is_wrong() {
    let folder = Folder::new("");
    let pack = |rows: &str| {
        let mut command = folder.command("pack - --capacity 12 --out placed.csv");
        Ended::of(&mut command, &format!("id,lower,upper,size\n{rows}"))
    };
    pack("\"a,b\",0,2,12\nc,2,3,8\n").expect(0, "");
    assert_eq!(
        folder.read("placed.csv"),
        b"id,lower,upper,size,offset\n\"a,b\",0,2,12,0\nc,2,3,8,0\n"
    );
    pack("a,0,2,12\nb,1,3,8\n").expect(1, "12");
    pack("a,0,2,-1\n").expect(1, "`size` on line 2");
    pack("a,0,2\n").expect(1, "line: 2");
    pack(&format!("a,0,2,{0}\nb,0,2,{0}\n", usize::MAX)).expect(1, "");
}
