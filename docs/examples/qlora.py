"""Fine-tunes SmolLM2 by QLoRA: its linear layers are frozen at 4 bits, and peft adds adapters."""

import tempfile
from pathlib import Path

import peft
import torch
import transformers

import qdq

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


def main() -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    reviews = Path(__file__).with_name("calibration.txt").read_text().splitlines()
    rows = [tokenizer(f"A review of a film: {each}\n") for each in reviews]

    base = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    qdq.nn.freeze_4bit(base, skip="lm_head")
    model = peft.get_peft_model(
        base, peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear")
    )
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder, learning_rate=1e-3, logging_strategy="epoch", dataloader_pin_memory=False
        )
        collator = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
        transformers.Trainer(model, arguments, collator, rows).train()

    prompt = tokenizer("A review of a film:", return_tensors="pt").to(base.device)
    merged = model.merge_and_unload().eval()
    print(tokenizer.decode(merged.generate(**prompt, max_new_tokens=12)[0]))


if __name__ == "__main__":
    main()
