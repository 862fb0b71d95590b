# Set-KeyLine adds a public key to a file, and drops the lines that hold any of the retired texts.
function Set-KeyLine($file, $public, $retired) {
    $lines = @()
    if ([IO.File]::Exists($file)) {
        $lines = @([IO.File]::ReadAllLines($file) | Where-Object { $line = $_; !($retired | Where-Object { $line.Contains($_) }) })
    }
    $null = [IO.Directory]::CreateDirectory([IO.Path]::GetDirectoryName($file))
    [IO.File]::WriteAllLines($file, [string[]]($lines + $public))
}

# Grant-Key takes the public key, and then the retired texts.
function Grant-Key($public) {
    Set-KeyLine ([IO.Path]::Combine($HOME, '.ssh', 'authorized_keys')) $public $args
    # For an administrator, sshd reads another file, and only if no one else may write to it.
    if (!((whoami /groups) -match 'S-1-5-32-544')) { return }
    $file = [IO.Path]::Combine($env:ProgramData, 'ssh', 'administrators_authorized_keys')
    Set-KeyLine $file $public $args
    Invoke-Program icacls $file /inheritance:r /grant '*S-1-5-32-544:F' /grant '*S-1-5-18:F'
}
