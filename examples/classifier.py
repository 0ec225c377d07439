"""Fine-tunes a text classifier on 2 ranks, and reports its accuracy.

The file is a CSV table with the columns "text" and "label". A fifth of it is held out.
"""

import argparse

import datasets
import pandas
import torch
import transformers

import distopt

ROWS = 16

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("table", help="a CSV file")
parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
parser.add_argument("--epochs", type=int, default=3)
options = parser.parse_args()

table = datasets.Dataset.from_pandas(pandas.read_csv(options.table, dtype=str, na_filter=False))
table = table.class_encode_column("label")
train, test = table.train_test_split(0.2, seed=0).values()

torch.manual_seed(0)
tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
model = transformers.AutoModelForSequenceClassification.from_pretrained(
    options.model, num_labels=table.features["label"].num_classes
).train()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)


def encode(rows: dict[str, list[str]]) -> tuple[transformers.BatchEncoding, torch.Tensor]:
    inputs = tokenizer(rows["text"], padding=True, truncation=True, return_tensors="pt")
    return inputs, torch.tensor(rows["label"])


inputs, labels = encode(train[:ROWS])
example = {**inputs, "labels": labels}
with distopt.parallelize(model, optimizer, example, outputs=["logits"], mesh={"dp": 2}) as trainer:
    for epoch in range(options.epochs):
        right = held_out = 0
        for inputs, labels in map(encode, train.shuffle(epoch).iter(ROWS)):
            trainer.step(**inputs, labels=labels)
            right += int((trainer.outputs["logits"].argmax(-1) == labels).sum())
        for inputs, labels in map(encode, test.iter(ROWS)):
            held_out += int((trainer.predict(**inputs).logits.argmax(-1) == labels).sum())
        print(
            f"epoch {epoch + 1}  accuracy {right / len(train):.3f}  "
            f"held-out accuracy {held_out / len(test):.3f}"
        )
