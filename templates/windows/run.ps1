# Invoke-Input runs standard input as PowerShell.
function Invoke-Input {
    $text = [IO.MemoryStream]::new()
    Copy-Input $text
    Invoke-Expression ([Text.Encoding]::UTF8.GetString($text.ToArray()))
}

# Invoke-Step saves a script as a file, and has a script block call that.
function Invoke-Step($text, $call) {
    Use-Temporary .ps1 {
        # Without a byte order mark, Windows PowerShell reads the system's old code page.
        [IO.File]::WriteAllText($args[0], $text, [Text.UTF8Encoding]::new($true))
        & $call $args[0] | Out-Default
    }
}
