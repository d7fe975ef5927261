//! Runs a Llama-family language model, and streams its reply to a prompt.

#![forbid(unsafe_code)]

mod attention;
mod files;
mod kernels;
mod model;
mod text;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use crosslane::Device;
use files::Files;
use std::io::Write;
use std::process::ExitCode;
use std::time::Instant;
use text::Text;

/// Streams a language model's reply to a prompt.
#[derive(Parser)]
#[command(name = "chat")]
struct Options {
    prompt: String,
    /// A folder, or a model's name on huggingface.co.
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// auto, cpu, cuda:0, opencl:0, ...
    #[arg(long, default_value = "auto")]
    device: String,
    /// The most tokens in the reply.
    #[arg(long, default_value_t = 256)]
    tokens: usize,
    /// 0 takes the likeliest token each time.
    #[arg(long, default_value_t = 0.0)]
    temperature: f32,
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Prints the tokens' numbers in place of their text, and goes on past the end of the reply.
    #[arg(long)]
    numbers: bool,
}

fn chat(options: &Options) -> Result<()> {
    let Options { temperature, seed, .. } = *options;
    ensure!(
        temperature >= 0.0 && temperature.is_finite(),
        "the temperature is {temperature}; use a number from 0 up"
    );
    let queue = Device::open(&options.device)?.queue()?;
    let failure = || format!("cannot load the model {}", options.model);
    let describe = || -> Result<_> {
        let files = Files::new(&options.model)?;
        let config = files.json("config.json")?;
        let limit = files::size(&config, "max_position_embeddings")?;
        Ok((files::shape(&config)?, limit, Text::load(&files)?, config, files))
    };
    let (shape, limit, text, config, files) = describe().with_context(failure)?;
    let prompt = text.encode(&options.prompt)?;
    ensure!(
        (1..limit).contains(&prompt.len()),
        "the prompt has {} tokens, and the context holds {limit} with the reply",
        prompt.len()
    );
    let most = options.tokens.min(limit - prompt.len());
    let mut model = files.load(&queue, &shape, prompt.len() + most).with_context(failure)?;

    let listed =
        config["eos_token_id"].as_array().cloned().unwrap_or(vec![config["eos_token_id"].clone()]);
    let named = text.special("eos_token").and_then(|it| text.tokenizer.token_to_id(it));
    let is_end = |token: u32| named == Some(token) || listed.contains(&token.into());
    prompt.iter().try_for_each(|token| model.read(*token as usize))?;
    queue.wait()?;
    let (mut out, mut pieces, start, mut count) =
        (std::io::stdout(), text.tokenizer.decode_stream(true), Instant::now(), 0);
    while count < most {
        let token = model.predict(temperature, seed)? as u32;
        count += 1;
        if is_end(token) && !options.numbers {
            break;
        }
        // The device works on the next token while this one is printed.
        model.read(token as usize)?;
        let piece = if options.numbers {
            Some(format!("{token} "))
        } else {
            pieces.step(token).map_err(|why| anyhow!(why))?
        };
        out.write_all(piece.unwrap_or_default().as_bytes()).and_then(|()| out.flush())?;
    }
    queue.wait()?;
    writeln!(out)?;
    if model.position == limit {
        eprintln!("the reply ends here, since the context of {limit} tokens is full");
    }
    eprintln!(
        "{count} tokens, {:.1} a second, on {}",
        count as f64 / start.elapsed().as_secs_f64(),
        queue.device()
    );
    Ok(())
}

fn main() -> ExitCode {
    chat(&Options::parse()).map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
