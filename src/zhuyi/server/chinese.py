"""The Chinese for the errors and warnings that a user of the playground can cause. The API itself answers in English.

As in gettext, a message is looked up by its English. A part in braces stands for any text, which is looked up in turn.
The first template that fits is used, so a general one comes after its special cases.
"""

from zhuyi.inference.flags import FLAGS
from zhuyi.server.responses import flags_to_keys

CHINESE_FLAGS = {
    "undecodable": "含有无法解码的字节，已将其略去",
    "unreadable": "无法读取：表格的这一行已损坏，或其中的图片、录音无法打开",
    "too_long": "过长，无法评分",
    "empty_side": "有一侧为空，无法评分",
    "no_speech": "只有静音或持续的噪声，没有识别出文字",
    "passed_over": "中有些声音没有识别出文字，可能是音乐或很嘈杂的语音",
    "written_again": "有一段的转写出现重复，已禁止重复并重新解码",
    "unfamiliar": "与训练文本差别很大：是不是另一种语言或文字？",
    "unseen_characters": "含有模型从未见过的字符",
    "unknown_words": "中至少有一半的词不在模型的词表里",
    "in_pieces": "超出了模型一次能读入的长度，已分段处理",
    "start_unread": "超出了模型的上下文长度，模型只读到了末尾部分",
    "no_mask": "中没有 [MASK]；请用它标出要预测的词元",
    "no_tree": "不是带括号的句法树，已按平衡树处理，效果会较差",
    "broken_tree": "的括号不配对，已将其中的词按平衡树处理",
    "word_as_label": "中左括号后的词被当作标签跳过了；请写成 (_ 词)",
    "unknown_tag": "开头的语言标签不被模型支持",
    "placed_by_guess": "中的占位符、标签、网址或符号在输出中的位置是猜测的",
    "same_as_near_match": "的译文与记忆库中另一条原文的译文相同",
    "ambiguous_match": "在记忆库中有多条译文，已采用最常见的一条",
    "empty": "得到的输出为空",
    "text_added": "的输出过长，可能含有译文以外的内容",
    "not_translated": "的输出大部分仍是源语言",
    "unknown_output": "的输出有缺漏：模型在那里生成了未知词元",
    "number_changed": "中的数字与输出中的不一致",
    "term_missing": "的输出缺少术语表中的某个术语",
    "sentence_missing": "有多个句子，输出似乎漏掉了一句",
    "loop": "的输出反复重复同一内容",
    "length_limit": "的输出达到了长度上限",
    "context_full": "的输出因模型的上下文已满而提前结束",
}
"""For each of `FLAGS`. It follows a subject."""

CHINESE_MESSAGES = {
    # The server.
    "The server has too many requests waiting. Try again shortly.": "服务器上等待的请求太多，请稍后再试。",
    "The server has been stopped.": "服务器已停止。",
    "The server failed. Its log says where.": "服务器出错，详情见服务器的日志。",
    "The server timed out waiting for the rest of the body.": "上传超时。",
    "The server does not have this file, or no longer. Translate it again.": "服务器上已没有此文件，请重新翻译。",
    "This {header} is not allowed. To allow it, start the server with {option}.": (
        "服务器不接受此 {header}。如需允许，请在启动服务器时加上 {option}。"
    ),
    "Unknown model {name}. {hint}": "服务器上没有模型 {name}，请刷新页面。",
    # Files.
    "Cannot read {name}: {reason}. Such files need ffmpeg to be installed.": (
        "无法读取{name}。读取这类文件需要在服务器上安装 ffmpeg。"
    ),
    "Cannot read {name}: {reason}. ({detail})": "无法读取{name}：{reason}。（{detail}）",
    "Cannot read {name}: {reason}.": "无法读取{name}：{reason}。",
    "it is empty": "文件是空的",
    "it has no sound": "其中没有声音",
    "it is over {seconds} s long": "时长超过了 {seconds} 秒",
    "it is no recording, or a damaged one": "它不是录音，或已损坏",
    "it is a damaged or cut-off image": "图片已损坏或不完整",
    "it is no JPEG, PNG, WebP, BMP or GIF image": "它不是 JPEG、PNG、WebP、BMP 或 GIF 图片",
    "{name} seems cut off: it ends after {seconds} s, before its header says.": (
        "{name}似乎不完整：在 {seconds} 秒处就结束了。"
    ),
    "The format of {name} is not supported. These are: {suffixes}": "不支持 {name} 的格式。支持的格式有：{suffixes}",
    "{name} is a binary file ({type}), not text.": "{name} 是二进制文件（{type}），不是文本。",
    "{name} has translations into {declared}, but the model writes {target}. To replace them all, {advice}": (
        "{name} 中已有 {declared} 的译文，但模型的目标语言是 {target}。如需全部替换，请勾选“替换文件中已有的译文”。"
    ),
    "{name} says that its language is {declared}, but the model reads {source}.": (
        "{name} 声明的语言是 {declared}，但模型的源语言是 {source}。"
    ),
    "{place} has bytes that do not decode. {advice}": "{place}含有无法解码的字节。请将文件另存为 UTF-8。",
    "{place}: not valid JSON at column {column} ({detail}).": "{place}第 {column} 列不是有效的 JSON（{detail}）。",
    "{place}: a second JSON value starts here, {advice}": "{place}出现了第二个 JSON 值。不支持 JSON Lines。",
    "{place}: expected an object or an array of messages.": "{place}应为由消息组成的对象或数组。",
    "{place}: the XML is malformed: {detail}.": "{place}的 XML 格式有误（{detail}）。",
    "{place}: it is not XLIFF: {detail}": "{place}：这不是 XLIFF 文件。",
    "{place}: expected a comment, or a keyword such as msgid {detail}": "{place}应为注释，或 msgid 等关键字加字符串。",
    "{place}: this entry has no {keyword}.": "{place}的条目缺少 {keyword}。",
    "{place}: there is no msgid in it.": "{place} 中没有 msgid。",
    "{place}: expected a cue's times, such as {example}.": "{place}应为字幕的时间，如 {example}。",
    "{place}: a WebVTT file starts with WEBVTT.": "{place}：WebVTT 文件应以 WEBVTT 开头。",
    "{place}: it is not a whole Word file: {detail}.": "{place} 不是完整的 Word 文件（{detail}）。",
    "{place}: it is a ZIP archive, but not a Word file.": "{place} 是 ZIP 压缩包，不是 Word 文件。",
    "{place}: it has a password, or is an old .doc file. {advice}": (
        "{place} 设有密码，或是旧的 .doc 文件。请另存为不带密码的 .docx。"
    ),
    # Limits.
    "{what} is past the limit {limit}. The server takes more if it is started with {option}. Or narrow {advice}": (
        "文本太长，无法显示注意力：超出了限制 {limit}。启动服务器时加上 {option} 可放宽限制。"
    ),
    "{what} is past the limit {limit}. The server takes more if it is started with {option}.": (
        "{what}超出了限制 {limit}。启动服务器时加上 {option} 可放宽限制。"
    ),
    "{what} is past the model's context of {count} tokens.": "{what}超出了模型的上下文长度（{count} 个词元）。",
    # Tasks and traces.
    "Question answering needs the parameter context.": "请填写包含答案的文本。",
    "{what} is empty, so there is nothing to trace.": "{what}为空，没有注意力可显示。",
    "{what} begins with silence or a steady noise, so there is nothing to trace.": (
        "{what}的开头是静音或持续的噪声，没有注意力可显示。"
    ),
    "{what} is empty.": "{what} 是空的。",
    "This {arch} model has no attention, {consequence}": "这个 {arch} 模型没有注意力可显示。",
    "{name} has settings only for {tasks}, so it may not {task}.": "{name} 只有 {tasks} 的设置，可能无法胜任 {task}。",
    "{what} has {count} tokens. The trace is of the first {first}, which fit the model.": (
        "{what}有 {count} 个词元，下面只显示模型能容纳的前 {first} 个。"
    ),
    "A trace takes its text whole. This has {count} tokens, but training had {trained} at most.": (
        "显示注意力时文本不分段。它有 {count} 个词元，而训练时最多只有 {trained} 个。"
    ),
    "The trace is of the first {seconds} s of {name}, which the model takes at once.": (
        "下面只显示前 {seconds} 秒的注意力，这是模型一次能读入的长度。"
    ),
    "The context is longer than the model reads at once. The trace is of the part with the answer.": (
        "文本超出了模型一次能读入的长度，下面只显示包含答案的部分。"
    ),
    "The message is longer than the model's context. The trace is of its end.": (
        "对话超出了模型的上下文长度，下面只显示末尾部分。"
    ),
    # The subjects of the messages above, and of the flags.
    "The text": "文本",
    "The context": "包含答案的文本",
    "The body": "请求的大小",
    "The result": "结果的大小",
    "--target": "输出",
    "A text of {count} tokens": "文本（{count} 个词元）",
    "A request of {count} inputs": "请求（{count} 条输入）",
    "A request of {count} characters": "请求（{count} 个字符）",
    "A document with {count} characters to translate": "文件（{count} 个待译字符）",
    "Each of inputs {numbers} and {count} more": "第 {numbers} 条及另外 {count} 条输入",
    "Each of inputs {numbers}": "第 {numbers} 条输入",
    "Input {number}": "第 {number} 条输入",
    "input 1": "上传的文件",
    "{name}, line {number}": "{name} 第 {number} 行",
}


def chinese_templates() -> list[tuple[str, str]]:
    """Return each English template, worded as the server sends it, with its Chinese."""
    templates = {"{warning}. So for {count} more text{plural}": "{warning}。另有 {count} 条文本也是如此。"}
    for flag, chinese in CHINESE_FLAGS.items():
        english = f"{{subject}} {FLAGS[flag]} [{flag}]"
        templates[english] = templates[f"{english}."] = f"{{subject}}{chinese} [{flag}]"
    templates |= CHINESE_MESSAGES
    return [(flags_to_keys(english), chinese) for english, chinese in templates.items()]
