//! Runs `chat` as a user would.
//!
//! The case with the real model downloads it. It is reported as ignored if that fails, unless
//! `CROSSLANE_REQUIRE` lists `hub`.

use crosslane::{Device, bf16};
use crosslane_algorithms::Random;
use libtest_mimic::{Arguments, Trial};
use safetensors::{Dtype, tensor::TensorView};
use serde_json::{Value, json};
use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::sync::LazyLock;

/// Read before the first device opens: one OpenCL loader cuts the list short in place.
static DRIVERS: LazyLock<Option<(&str, OsString)>> =
    LazyLock::new(|| Some("OCL_ICD_FILENAMES").zip(std::env::var_os("OCL_ICD_FILENAMES")));

/// The standard output, or else the standard error.
fn chat(arguments: &[&str]) -> Result<String, String> {
    let program = std::env::var("CROSSLANE_CHAT").unwrap_or(env!("CARGO_BIN_EXE_chat").into());
    let output = Command::new(program).args(arguments).envs(DRIVERS.clone()).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap().trim().to_owned();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

/// A model's hidden width, the width of its feed-forward layers, its heads, those with keys, and a head's width.
type Widths = [usize; 5];

/// The heads' width is no power of two.
const SMALL: Widths = [96, 160, 4, 2, 96];
/// These two reach the kernels that a GPU has for long rows, and for the narrowest and the widest heads.
const WIDE_STREAM: Widths = [2080, 64, 2, 1, 64];
const WIDE_LAYERS: Widths = [96, 2080, 13, 1, 160];

/// A model of two layers with random weights, whose words are `w0` to `w99`.
/// The context is longer than a GPU's group attends to at once in `SMALL`.
fn write_model(folder: &Path, [hidden, inner, heads, key_heads, size]: Widths) {
    let config = json!({
        "model_type": "llama", "num_hidden_layers": 2, "hidden_size": hidden, "intermediate_size": inner, "head_dim": size,
        "num_attention_heads": heads, "num_key_value_heads": key_heads, "vocab_size": 100, "max_position_embeddings": 80,
    });
    let vocabulary: Value = (0..100).map(|it| (format!("w{it}"), it)).collect();
    let tokenizer = json!({
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "w0"},
    });
    let settings = json!({"chat_template": "w1 {{ messages[0].content.strip() }} w2"});
    for (name, value) in
        [("config", config), ("tokenizer", tokenizer), ("tokenizer_config", settings)]
    {
        fs::write(folder.join(format!("{name}.json")), value.to_string()).unwrap();
    }
    let layer: [(_, &[usize]); 9] = [
        ("input_layernorm", &[hidden]),
        ("post_attention_layernorm", &[hidden]),
        ("self_attn.q_proj", &[heads * size, hidden]),
        ("self_attn.k_proj", &[key_heads * size, hidden]),
        ("self_attn.v_proj", &[key_heads * size, hidden]),
        ("self_attn.o_proj", &[hidden, heads * size]),
        ("mlp.gate_proj", &[inner, hidden]),
        ("mlp.up_proj", &[inner, hidden]),
        ("mlp.down_proj", &[hidden, inner]),
    ];
    let ends: [(_, &[usize]); 3] = [
        ("model.embed_tokens", &[100, hidden]),
        ("model.norm", &[hidden]),
        ("lm_head", &[100, hidden]),
    ];
    let layers = (0..2).flat_map(|number| {
        layer.map(|(name, shape)| (format!("model.layers.{number}.{name}"), shape))
    });
    let tensor = |((name, shape), seed): ((String, &[usize]), u64)| {
        let (mean, spread) = match *shape {
            [_, width] => (0.0, 2.0 / (width as f32).sqrt()),
            _ => (1.0, 0.2),
        };
        let weight = |index| bf16::from_f32(mean + spread * Random::new(seed).normal(index));
        (name + ".weight", shape.to_vec(), Vec::from_iter((0..shape.iter().product()).map(weight)))
    };
    let tensors: Vec<_> =
        layers.chain(ends.map(|it| (it.0.into(), it.1))).zip(0..).map(tensor).collect();
    let views = tensors.iter().map(|(name, shape, data)| {
        (name, TensorView::new(Dtype::BF16, shape.clone(), bytemuck::cast_slice(data)).unwrap())
    });
    fs::write(folder.join("model.safetensors"), safetensors::serialize(views, None).unwrap())
        .unwrap();
}

fn a_random_model_gives_the_cpus_tokens(device: &str, model: &str) {
    let reply = |device, more: &[&str]| {
        chat(&[&["w7 w8 w9", "--model", model, "--device", device], more].concat()).unwrap()
    };
    let (greedy, sample) =
        (reply(device, &[]), |device, seed| reply(device, &["--temperature", "2", "--seed", seed]));
    // The reply fills the context.
    assert!(greedy.split(' ').count() == 75 && greedy == reply("cpu:threads=3", &[]), "{greedy}");
    assert!(
        sample(device, "1") == sample("cpu", "1")
            && sample("cpu", "1") != sample("cpu", "2")
            && sample("cpu", "2") != greedy
    );
}

fn wide_models_give_the_cpus_tokens(device: &str, model: &str) {
    for widths in [WIDE_STREAM, WIDE_LAYERS] {
        write_model(Path::new(model), widths);
        let reply = |device| {
            chat(&["w7 w8 w9", "--model", model, "--device", device, "--temperature", "1"]).unwrap()
        };
        let expected = reply("cpu");
        assert_eq!((reply(device), expected.split(' ').count()), (expected, 75), "{widths:?}");
    }
}

fn bad_input_is_named(_: &str, model: &str) {
    let refused = |arguments: &[&str], cause: &str| {
        let error = chat(&[arguments, &["--device", "cpu"]].concat()).unwrap_err();
        assert!(error.contains(cause), "{error}");
    };
    let spoil = |name: &str, edit: &dyn Fn(&[u8]) -> Vec<u8>, cause| {
        let path = Path::new(model).join(name);
        let whole = fs::read(&path).unwrap();
        fs::write(&path, edit(&whole)).unwrap();
        refused(&["w5", "--model", model], cause);
        fs::write(path, whole).unwrap();
    };
    let replacing =
        |old, new| move |bytes: &[u8]| str::from_utf8(bytes).unwrap().replace(old, new).into();
    refused(
        &[&"w5 ".repeat(78), "--model", model],
        "the prompt has 80 tokens, and the context holds 80",
    );
    refused(&["w5", "--model", "./no/such/folder"], "neither a folder nor a name");
    refused(&["w5", "--model", model, "--temperature=-1"], "use a number from 0 up");
    spoil(
        "model.safetensors",
        &|it| it[..it.len() - 1].into(),
        "model.safetensors is truncated or damaged",
    );
    spoil("config.json", &|it| it[1..].into(), "config.json is not valid JSON");
    spoil("config.json", &replacing("llama", "gpt2"), "its type is \"gpt2\"");
    spoil(
        "config.json",
        &replacing("160", "192"),
        "has the shape [160, 96], and config.json implies [192, 96]",
    );
    fs::remove_file(Path::new(model).join("model.safetensors")).unwrap();
    refused(&["w5", "--model", model], "it has no model.safetensors");
}

fn the_real_model_equals_transformers(device: &str, _: &str) {
    let reference: Value = serde_json::from_str(include_str!("reference.json")).unwrap();
    for (prompt, expected) in reference.as_object().unwrap() {
        assert_eq!(
            chat(&[prompt, "--device", device, "--tokens", "64", "--numbers"]).unwrap(),
            *expected,
            "{prompt}"
        );
    }
}

fn main() -> ExitCode {
    LazyLock::force(&DRIVERS);
    let (arguments, required) =
        (Arguments::from_args(), std::env::var("CROSSLANE_REQUIRE").unwrap_or_default());
    let is_here = |device: &str| {
        Device::names().iter().any(|it| it == device)
            || required.contains(device.trim_end_matches(":0"))
    };
    let is_unreachable = || {
        chat(&["", "--device", "cpu", "--tokens", "0"])
            .is_err_and(|it| it.contains("cannot download"))
    };
    let has_model = arguments.list || required.contains("hub") || !is_unreachable();
    type Case = (&'static str, fn(&str, &str), &'static [&'static str], bool);
    let cases: [Case; 4] = [
        (
            "a_random_model_gives_the_cpus_tokens",
            a_random_model_gives_the_cpus_tokens,
            &["cpu", "cuda:0", "opencl:0"],
            true,
        ),
        (
            "wide_models_give_the_cpus_tokens",
            wide_models_give_the_cpus_tokens,
            &["cuda:0", "opencl:0"],
            true,
        ),
        ("bad_input_is_named", bad_input_is_named, &["cpu"], true),
        (
            "the_real_model_equals_transformers",
            the_real_model_equals_transformers,
            &["cpu", "cuda:0", "opencl:0"],
            has_model,
        ),
    ];
    let trials = cases.into_iter().flat_map(|(name, case, devices, can_run)| {
        devices.iter().map(move |device| {
            let test = move || {
                let folder = tempfile::tempdir()?;
                write_model(folder.path(), SMALL);
                case(device, &folder.path().to_string_lossy());
                Ok(())
            };
            Trial::test(format!("{name} [{device}]"), test)
                .with_ignored_flag(!(can_run && is_here(device)))
        })
    });
    libtest_mimic::run(&arguments, trials.collect()).exit_code()
}
