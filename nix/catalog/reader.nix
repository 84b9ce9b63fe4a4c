# Reads TOML as catalog/reader.py does: any letter case, any line ends, errors that name the key.
# A type is a function from a place, such as "FILE: gpu.count", and a value to the clean value.
let
  inherit (builtins)
    attrNames
    concatStringsSep
    elem
    filter
    genList
    head
    isAttrs
    isList
    isString
    length
    listToAttrs
    mapAttrs
    match
    removeAttrs
    replaceStrings
    substring
    toJSON
    ;

  letters = text: genList (i: substring i 1 text) 26;
  lower = replaceStrings (letters "ABCDEFGHIJKLMNOPQRSTUVWXYZ") (
    letters "abcdefghijklmnopqrstuvwxyz"
  );
  byteOrderMark = builtins.fromJSON ''"\uFEFF"'';
in
rec {
  namePattern = "[a-z0-9]+([-_.][a-z0-9]+)*";

  fold =
    text:
    let
      trimmed = match "[[:space:]]*(.*[^[:space:]])[[:space:]]*" text;
    in
    if trimmed == null then "" else lower (head trimmed);

  fail = place: problem: throw "${place}: ${problem}";
  under =
    place: key: if match ".*[.]toml" place == null then "${place}.${key}" else "${place}: ${key}";

  pick =
    noun: entries: name:
    entries.${fold name}
    or (throw "There is no ${noun} '${name}'. Choose from: ${concatStringsSep ", " (attrNames entries)}.");

  readText =
    path:
    replaceStrings [ byteOrderMark "\r\r\n" "\r\n" "\r" ] [ "" "\n" "\n" "\n" ] (
      builtins.readFile path
    );

  readToml =
    path:
    builtins.addErrorContext "while reading ${toString path}, which must be TOML in UTF-8" (
      fromTOML (readText path)
    );

  check =
    expected: fits: place: value:
    if fits value then value else fail place "must be ${expected} (found ${toJSON value})";

  any = _place: value: value;
  text = check "text" isString;
  number = check "a number" (value: builtins.isInt value || builtins.isFloat value);
  word = place: value: fold (text place value);
  matching = expected: pattern: check expected (value: isString value && match pattern value != null);

  oneOf =
    choices: place: value:
    check "one of ${concatStringsSep ", " choices}" (v: elem v choices) place (word place value);

  # The spellings that pydantic takes for a truth value.
  bool =
    place: value:
    let
      spelt = if isString value then fold value else toJSON value;
      spelledAs = pattern: match pattern spelt != null;
    in
    if spelledAs "true|t|yes|y|on|1" then
      true
    else if spelledAs "false|f|no|n|off|0" then
      false
    else
      fail place "must be true or false (found ${toJSON value})";

  listOf =
    type: place: value:
    map (type place) (check "a list" isList place value);

  # A table with keys of the user's choosing, in lower case.
  tableOf =
    type: place: value:
    let
      keys = attrNames (check "a table" isAttrs place value);
      folded = listToAttrs (
        map (key: {
          name = fold key;
          value = type (under place key) value.${key};
        }) keys
      );
    in
    if length (attrNames folded) < length keys then
      fail place "a key is given twice, in different letter case"
    else
      folded;

  # A table with known keys: `types` has them all, and those without `defaults` are required.
  table =
    types: defaults: place: value:
    let
      given = tableOf any place value;
      unknown = attrNames (removeAttrs given (attrNames types));
      missing = filter (key: !((defaults // given) ? ${key})) (attrNames types);
    in
    if unknown != [ ] then
      fail (under place (head unknown)) "unknown key"
    else if missing != [ ] then
      fail (under place (head missing)) "this key is required"
    else
      defaults // mapAttrs (key: types.${key} (under place key)) given;

  # The same for a table of which Nix needs only a part. Python checks the rest.
  partOfTable =
    types: defaults: place: value:
    table types defaults place (builtins.intersectAttrs types (tableOf any place value));

  platforms = [
    "intel"
    "amd"
    "arm"
    "virtio"
  ];

  # The folders of `kind` that hold `file`, by name. Later roots take precedence.
  folders =
    roots: kind: file:
    let
      named =
        parent: entry:
        if match namePattern (fold entry) == null then
          fail (toString (
            parent + "/${entry}"
          )) "this cannot be a name. Rename it, with letters and digits joined by '-', '_' or '.'"
        else
          {
            name = fold entry;
            value = parent + "/${entry}";
          };
      within =
        parent:
        listToAttrs (
          map (named parent) (
            filter (entry: substring 0 1 entry != "." && builtins.pathExists (parent + "/${entry}/${file}")) (
              if builtins.pathExists parent then attrNames (builtins.readDir parent) else [ ]
            )
          )
        );
    in
    builtins.foldl' (found: root: found // within (root + "/${kind}")) { } roots;
}
