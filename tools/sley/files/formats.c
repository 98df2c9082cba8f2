#include "files/formats.h"

#include <ctype.h>
#include <string.h>

#define SNIFFED_BYTES 512
#define MAGIC(text) text, sizeof(text) - 1

#define PICKLE_ADVICE                                                                              \
    "a pickle can run code, so it is never read; save the tensors as safetensors or .npy"

static const struct {
    const char *magic;
    size_t length;
    const char *message;
} foreign_formats[] = {
    {MAGIC("version https://git-lfs"), "is a Git LFS pointer, not the data; run `git lfs pull`"},
    {MAGIC("/annex/objects/"), "is a git-annex pointer, not the data; run `git annex get`"},
    {MAGIC("GGUF"), "is a GGUF file; use the model's safetensors files"},
    {MAGIC("\x89HDF\r\n"), "is an HDF5 file; save the tensors as safetensors or .npy"},
    {MAGIC("\x1f\x8b"), "is compressed with gzip; decompress it first"},
    {MAGIC("\x28\xb5\x2f\xfd"), "is compressed with zstd; decompress it first"},
    {MAGIC("\xfd\x37zXZ"), "is compressed with xz; decompress it first"},
    {MAGIC("BZh"), "is compressed with bzip2; decompress it first"},
    {MAGIC("\xff\xfe"), "is UTF-16 text; an index must be UTF-8, and tensors must be copied as "
                        "binary"},
    {MAGIC("\0\0\0\0\0\0\0\0"), "starts with zeros, as an unfinished download or copy does"},
};

static bool starts_with(struct bytes file, const char *magic, size_t length)
{
    return file.size >= length && memcmp(file.data, magic, length) == 0;
}

static bool mentions(struct bytes file, const char *text)
{
    return memmem(file.data, (size_t)min64((int64_t)file.size, SNIFFED_BYTES), text, strlen(text));
}

/* Without a byte order mark and blanks at its start. */
static struct bytes trimmed(struct bytes file)
{
    size_t start = starts_with(file, MAGIC("\xef\xbb\xbf")) ? 3 : 0;
    while (start < file.size && isspace((unsigned char)file.data[start]))
        start++;
    return (struct bytes){file.data + start, file.size - start};
}

static bool is_text(struct bytes file)
{
    for (size_t i = 0; i < file.size && i < SNIFFED_BYTES; i++) {
        if (iscntrl((unsigned char)file.data[i]) && !isspace((unsigned char)file.data[i]))
            return false;
    }
    return true;
}

/* The format has no magic number, and its first bytes, a length, can spell anyone else's. So this
 * comes first, and goes by the length's high bytes and the brace after it. */
static bool is_safetensors(struct bytes file)
{
    if (file.size < 8 || little_endian(file.data, 4) == 0 || little_endian(file.data + 4, 4) != 0)
        return false;
    struct bytes header = trimmed((struct bytes){file.data + 8, file.size - 8});
    return header.size == 0 || header.data[0] == '{';
}

static bool is_pickle(struct bytes file)
{
    bool binary = file.size > 2 && file.data[0] == '\x80' && file.data[1] >= 2 && file.data[1] <= 5;
    return binary || mentions(file, "cnumpy.") || mentions(file, "ctorch.");
}

static const char *describe_zip(struct bytes file)
{
    if (mentions(file, "data.pkl"))
        return "is a PyTorch checkpoint, which is a pickle in a zip archive; " PICKLE_ADVICE;
    if (mentions(file, ".npy"))
        return "is a NumPy .npz archive; unzip it, and give one of its .npy files";
    return "is a zip archive; unzip it, and give a safetensors or .npy file";
}

static const char *describe_foreign(struct bytes file)
{
    struct bytes text = trimmed(file);
    if (file.size == 0)
        return "is empty";
    if (starts_with(file, MAGIC("PK\3\4")))
        return describe_zip(file);
    for (size_t i = 0; i < COUNT(foreign_formats); i++) {
        if (starts_with(text, foreign_formats[i].magic, foreign_formats[i].length))
            return foreign_formats[i].message;
    }
    if (is_pickle(file))
        return "is a Python pickle; " PICKLE_ADVICE;
    if (mentions(file, "NUMPY"))
        return "is a .npy file that was damaged by being copied as text";
    if (is_text(file) && starts_with(text, MAGIC("<")))
        return "is an HTML or XML page, as a failed download leaves; download it again";
    if (is_text(file))
        return "is text, not safetensors or .npy; if it was downloaded, it may hold an error";
    if (file.size < 8)
        return "is truncated: it is too short to hold a header";
    return "is not a safetensors or .npy file, or its first bytes are damaged";
}

sley_status contents_read(struct contents *contents, struct pool *pool, struct bytes file)
{
    if (is_safetensors(file))
        return safetensors_read(contents, pool, file);
    if (starts_with(file, MAGIC("\x93NUMPY")))
        return npy_read(contents, pool, file);
    if (starts_with(trimmed(file), MAGIC("{")) && is_text(file))
        return safetensors_read_index(contents, pool, trimmed(file));
    return sley_fail(SLEY_EINVAL, "%s", describe_foreign(file));
}
