"""On a tiny Llama, a packed record's logits are those that it has alone.

Flash attention's route is transformers' own, down to the two kernels, which need a GPU and are
written out here.
"""

import itertools
import pickle

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from transformers import modeling_flash_attention_utils as flash

import fastio
from fastio import Offsets, Pad
from fastio.torch import Collate

LENGTH = 12
DOCUMENTS = [
    np.arange(10 * k + 1, 10 * k + 1 + n, dtype=np.uint16) for k, n in enumerate([7, 5, 6, 4, 3, 8])
]


def whole_rows_kernel(q, k, v, causal, softmax_scale):
    heads_first = (x.transpose(-2, -3) for x in (q, k, v))
    attend = torch.nn.functional.scaled_dot_product_attention
    return attend(*heads_first, is_causal=causal, scale=softmax_scale).transpose(-2, -3)


def runs_kernel(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, **options):
    assert cu_seqlens_q.dtype == torch.int32 and torch.equal(cu_seqlens_q, cu_seqlens_k)
    assert max_seqlen_q == max_seqlen_k == cu_seqlens_q.diff().max()
    runs = itertools.pairwise(cu_seqlens_q.tolist())
    return torch.cat([whole_rows_kernel(q[a:b], k[a:b], v[a:b], **options) for a, b in runs])


@pytest.fixture(params=["sdpa", "flash_attention_2"])
def model(request, monkeypatch):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=64,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        initializer_range=0.5,
    )
    model = transformers.LlamaForCausalLM(config)
    if request.param != "sdpa":
        kernels = whole_rows_kernel, runs_kernel, None, flash._pad_input, flash._unpad_input
        monkeypatch.setattr(flash, "_lazy_imports", lambda *_, **__: kernels)
        monkeypatch.setattr(flash, "_loaded_implementation", None)
        flash.lazy_import_flash_attention(request.param)  # as loading such a model does
        model.config._attn_implementation = request.param
    return model


@pytest.fixture
def ds(save):
    return fastio.open(save([{"input_ids": ids, "source": "web"} for ids in DOCUMENTS]))


@pytest.fixture
def rows(ds):
    return ds.packed(LENGTH, labels="labels")


@torch.no_grad()
def leak(model, batch):
    """How far any record's logits are from those that it has alone."""
    batch = {n: torch.from_numpy(v) if isinstance(v, np.ndarray) else v for n, v in batch.items()}
    ids, logits = batch["input_ids"].flatten(), model(**batch).logits.flatten(0, 1)
    starts = [*(batch["position_ids"].flatten() == 0).nonzero()[:, 0].tolist(), len(ids)]
    assert len(starts) - 1 > len(batch["input_ids"])  # Some records have neighbours.
    return max(
        float((model(ids[None, a:b]).logits[0] - logits[a:b]).abs().max())
        for a, b in itertools.pairwise(starts)
    )


def test_without_what_a_batch_adds_the_records_see_each_other(model, rows):
    batch = rows.batch([0, 1])
    assert leak(model, batch) < 1e-4
    needed = "use_cache" if model.config._attn_implementation == "sdpa" else "cu_seq_lens_q"
    del batch[needed]
    assert leak(model, batch) > 0.1


VIEWS = {
    "subset": lambda rows: rows.subset([2, 0]),
    "split": lambda rows: rows.split([0.7, 0.3])[0],
    "concat": lambda rows: fastio.concat([rows.subset([1]), list(rows)]),
    "mix": lambda rows: fastio.MixSampler([rows, rows], [1, 2], size=9).dataset(),
    "map": lambda rows: rows.map(lambda row: {name: v.tolist() for name, v in row.items()}),
    "merge": lambda rows: fastio.merge([rows, {"weight": np.ones(len(rows))}]),
    "pickle": lambda rows: pickle.loads(pickle.dumps(rows)),
}


def test_every_view_keeps_the_records_apart_by_every_way_to_a_batch(model, rows):
    for name, make_view in VIEWS.items():
        view = make_view(rows)
        loaders = [
            fastio.Loader(view, 2, **o) for o in ({}, {"output": "torch"}, {"device": "cpu"})
        ]
        loaders.append(torch.utils.data.DataLoader(view, 2, collate_fn=Collate()))
        for batch in (view.batch([0, 1]), *(next(iter(loader)) for loader in loaders)):
            assert leak(model, batch) < 1e-4, name


def test_windows_with_position_ids_keep_the_records_apart(model, ds):
    rows = ds.windows(10, labels="labels", positions="position_ids")
    assert leak(model, rows.batch([0, 1, 2], Pad(dtype="int64"))) < 1e-4


def test_a_device_gets_the_boundaries_too(rows):
    batch = next(iter(fastio.Loader(rows, 2, device="meta")))
    assert batch["cu_seq_lens_q"].is_meta and batch["cu_seq_lens_k"].is_meta
    assert batch["use_cache"] is False and type(batch["max_length_q"]) is int


def tokenizer():
    words = tokenizers.models.WordLevel({"<pad>": 0}, unk_token="<pad>")
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(words), pad_token="<pad>"
    )


def trained_batches(model, rows, folder, batch_size=3, workers=0, **options):
    """What the model is given in a step of training, and in an evaluation."""
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=1,
        per_device_train_batch_size=batch_size,
        per_device_eval_batch_size=batch_size,
        dataloader_num_workers=workers,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        use_cpu=True,
    )
    seen = []
    with model.register_forward_pre_hook(lambda _, __, given: seen.append(given), with_kwargs=True):
        trainer = transformers.Trainer(model, arguments, train_dataset=rows, **options)
        trainer.train()
        trainer.evaluate(rows)
    assert len(seen) > 1
    return seen


@pytest.mark.parametrize(("has_tokenizer", "workers"), [(False, 0), (True, 0), (True, 1)])
def test_trainer_with_collate_keeps_the_records_apart(
    model, rows, tmp_path, has_tokenizer, workers
):
    options = {
        "data_collator": Collate(),
        "processing_class": tokenizer() if has_tokenizer else None,
    }
    for batch in trained_batches(model, rows, tmp_path, workers=workers, **options):
        assert leak(model, batch) < 1e-4


def test_trainer_without_a_collator_is_right_or_refused(model, rows, tmp_path):
    batch_size = 3
    if model.config._attn_implementation != "sdpa":
        with pytest.raises(
            ValueError, match=r"flash attention.*data_collator=fastio.torch.Collate"
        ):
            trained_batches(model, rows, tmp_path)
        batch_size = 1
    for batch in trained_batches(model, rows, tmp_path, batch_size):
        assert leak(model, batch) < 1e-4


@pytest.mark.parametrize("model", ["flash_attention_2"], indirect=True)
def test_a_spawned_worker_knows_of_its_parents_flash_attention(model, rows):
    sent = pickle.dumps(rows)
    flash._loaded_implementation = None
    collate_fn = transformers.default_data_collator
    with pytest.raises(ValueError, match="flash attention"):
        list(torch.utils.data.DataLoader(pickle.loads(sent), 2, collate_fn=collate_fn))


@pytest.mark.parametrize("model", ["sdpa"], indirect=True)
def test_the_collators_that_add_a_mask_are_refused(model, ds, rows, tmp_path):
    message = r"DataCollatorWithPadding .*data_collator=fastio.torch.Collate\(\)"
    wrapped = torch.utils.data.ConcatDataset([rows])
    for view in (rows, wrapped, VIEWS["map"](rows), VIEWS["mix"](rows), VIEWS["merge"](rows)):
        with pytest.raises(ValueError, match=message):
            trained_batches(model, view, tmp_path, processing_class=tokenizer())
    collator = transformers.DataCollatorForLanguageModeling(tokenizer(), mlm=False)
    with pytest.raises(ValueError, match="DataCollatorForLanguageModeling"):
        trained_batches(model, rows, tmp_path, data_collator=collator)
    joined = ds.windows(LENGTH, labels="labels")  # which are meant to see across records
    assert (
        "attention_mask"
        in trained_batches(model, joined, tmp_path, processing_class=tokenizer())[0]
    )


def test_an_attention_mask_for_packed_rows_is_refused(save, rows):
    with pytest.raises(ValueError, match="leave mask= out"):
        rows.batch([0], {"input_ids": Pad(mask="attention_mask")})
    ds = fastio.open(save([{"input_ids": [1, 2], "attention_mask": [1, 1]}], "masked.fio"))
    with pytest.raises(ValueError, match="leave it out of field="):
        ds.packed(4, ds.fields, labels="labels")
    assert ds.packed(4, labels="labels").fields == ["input_ids", "position_ids", "labels"]


@pytest.mark.parametrize("side", ["left", "right"])
def test_padded_records_with_positions_keep_their_mask(side):
    records = [{"labels": [1] * n, "position_ids": list(range(n))} for n in (3, 1)]
    batch = fastio.concat([records]).batch([0, 1], Pad(side=side, mask="attention_mask"))
    assert list(batch) == ["labels", "position_ids", "attention_mask"]


def test_stored_positions_may_count_from_another_number():
    batch = fastio.concat([[{"labels": [1] * 5, "position_ids": [2, 3, 4, 2, 3]}]]).batch([0])
    assert batch["cu_seq_lens_q"].tolist() == [0, 3, 5]


def test_a_rule_may_make_some_of_the_boundaries_itself(rows):
    rules = {"cu_seq_lens_q": Offsets("position_ids", longest="max_length_q")}
    assert rows.batch([0], rules).keys() == rows.batch([0]).keys()


def test_rows_for_other_models_get_nothing_more(ds):
    for rows in (
        ds.packed(LENGTH, positions="position_ids", targets="y"),
        ds.packed(LENGTH, positions="at", labels="labels"),
        ds.windows(LENGTH, labels="labels"),
    ):
        batch = rows.batch([0])
        assert list(batch) == rows.fields and batch["input_ids"].dtype == np.uint16
