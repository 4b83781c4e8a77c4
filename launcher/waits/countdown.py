"""What is expected of a wait before it begins, and what is left of it while it runs."""

from launcher.chat.events import PromptProgress
from launcher.chat.requests import Generate
from launcher.forecast.time.prompt_pace import LEAST_TELLING_TOKENS, PromptPace

_BYTES_PER_TOKEN = 4  # of English prose, in the usual vocabularies
_TEMPLATE_TOKENS = 8  # around each message
_TELLING_SECONDS = 0.5  # of reading, before a request goes by its own pace
_USUAL_REPLY_TOKENS = 250  # assumed


def rough_prompt(work: Generate) -> PromptProgress:
    """Guesses at a prompt that no worker has tokenized yet. None of it is taken to be cached."""
    if isinstance(work.prompt, list):
        return PromptProgress(tokens=len(work.prompt))
    messages = work.messages or []
    texts = [work.prompt, *(message.get("content") for message in messages), *(work.tools or ())]
    size = sum(len(str(text).encode(errors="replace")) for text in texts if text)
    tokens = size // _BYTES_PER_TOKEN + _TEMPLATE_TOKENS * len(messages)
    return PromptProgress(tokens=max(1, tokens), images=len(work.images))


def text_seconds(pace: PromptPace, start: int, end: int, image_tokens: int) -> float:
    """Returns the time for the text between two places of a prompt, without its images."""
    if end <= start:
        return 0.0
    return pace.seconds(start, end) * (1 - image_tokens / (end - start))


def expected_seconds(prompt: PromptProgress, pace: PromptPace) -> float | None:
    """Returns what restoring and reading the prompt take on a quiet machine, if that is known."""
    images_known = not prompt.images or (prompt.image_tokens and pace.per_image_token)
    if pace.basis == "unknown" or not images_known:
        return None
    images = prompt.image_tokens * (pace.per_image_token or 0.0)
    text = text_seconds(pace, prompt.reused, prompt.tokens, prompt.image_tokens)
    return prompt.expected_restore_seconds + images + text


def seconds_left(prompt: PromptProgress, pace: PromptPace) -> float | None:
    """Returns what is left of reading the prompt. The pace says how the work grows with depth, and
    the request's own time so far says how fast the machine is now."""
    if prompt.read <= prompt.reused:
        return expected_seconds(prompt, pace)
    images_left = prompt.image_tokens - prompt.image_tokens_read
    per_image_token = pace.per_image_token
    if prompt.image_tokens_read:
        per_image_token = prompt.image_seconds / prompt.image_tokens_read
    if images_left and per_image_token is None:
        return None
    spent = prompt.elapsed_seconds - prompt.image_seconds
    text_read = prompt.read - prompt.reused - prompt.image_tokens_read
    slowdown = 1.0
    if spent >= _TELLING_SECONDS and text_read >= LEAST_TELLING_TOKENS and not prompt.images:
        slowdown = spent / pace.seconds(prompt.reused, prompt.read)
    elif pace.basis == "unknown":
        return None
    text = slowdown * text_seconds(pace, prompt.read, prompt.tokens, images_left)
    return text + images_left * (per_image_token or 0.0)


def reply_tokens_left(written: int, most: int | None) -> int:
    """Guesses at the rest of a reply. One that has outrun the usual goes on as long again."""
    guess = max(_USUAL_REPLY_TOKENS - written, written)
    return guess if most is None else min(guess, most - written)
